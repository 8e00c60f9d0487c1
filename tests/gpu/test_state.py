import pytest

from autotune.gpu.state import BLOCK_BYTES, AllocatorState


class Driver:
    """Serves small requests from blocks, and unmaps a block when its last allocation goes."""

    def __init__(self, mapping_us=35):
        self.blocks, self.now, self.mapping = {}, 0.0, mapping_us * 1e-6

    def allocate(self, size):
        self.now += 2e-6
        block = next((b for b, held in self.blocks.items() if sum(held.values()) + size <= BLOCK_BYTES), None)
        if block is None:
            block = max(self.blocks, default=0) + 1
            self.blocks[block] = {}
            self.now += self.mapping
        address = max(self.blocks[block], default=block * BLOCK_BYTES) + 1
        self.blocks[block][address] = size
        return address

    def free(self, address):
        self.now += 2e-6
        del self.blocks[address // BLOCK_BYTES][address]
        if not self.blocks[address // BLOCK_BYTES]:
            del self.blocks[address // BLOCK_BYTES]
            self.now += self.mapping

    def state(self):
        return AllocatorState(self.allocate, self.free, lambda: self.now)


@pytest.mark.parametrize(
    ("held", "expected"), [(0, "slow"), (1, "fast"), (4, "fast"), (5, "slow"), (17, "fast")]
)
def test_the_probe_reads_the_room_in_a_block(held, expected):
    driver = Driver()
    for _ in range(held):
        driver.allocate(128 << 10)
    assert driver.state().probe()[0] == expected


@pytest.mark.parametrize("held", [0, 1, 5, 16, 22])
def test_pinning_goes_both_ways_and_does_not_pile_up(held):
    driver = Driver()
    for _ in range(held):
        driver.allocate(128 << 10)
    state = driver.state()
    for wanted in ("fast", "slow") * 20:
        assert state.pin(wanted)
        assert state.probe()[0] == wanted
    assert sum(map(len, driver.blocks.values())) <= held + 2


def test_a_driver_that_maps_for_free_has_no_slow_state():
    driver = Driver(mapping_us=0)
    assert not driver.state().pin("slow")
    assert not driver.blocks


@pytest.mark.gpu
def test_the_real_driver_is_pinned_both_ways():
    import torch

    from autotune.gpu import driver

    torch.cuda.synchronize()
    state = AllocatorState(driver.allocate, driver.free)
    assert all(state.pin(wanted) for wanted in ("fast", "slow", "fast"))


def test_a_pin_that_fails_leaves_nothing_allocated():
    class AlwaysSlow(Driver):
        def allocate(self, size):
            self.now += 1e-3
            return super().allocate(size)

    driver = AlwaysSlow()
    assert not driver.state().pin("fast")
    assert not driver.blocks
