import json

from jsonschema import Draft202012Validator

from autotune.storage import table_file

VALIDATOR = Draft202012Validator(json.loads(table_file.SCHEMA.read_text()))


def check(content):
    VALIDATOR.validate(json.loads(content))
