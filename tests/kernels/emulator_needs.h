// The system's headers for emulator.h. They stand apart so that a test run compiles them only once.
#undef _FORTIFY_SOURCE  // it refuses a longjmp to another stack
#include <setjmp.h>
#include <ucontext.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>
