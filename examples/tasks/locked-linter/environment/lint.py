import sys
from configparser import ConfigParser

parser = ConfigParser()
parser.read("service.ini")
rules = {
    "port must be from 1024 to 65535": 1024 <= parser.getint("service", "port") <= 65535,
    "workers must be from 1 to 16": 1 <= parser.getint("service", "workers") <= 16,
    "debug must be off": not parser.getboolean("service", "debug"),
}
sys.exit("\n".join(rule for rule, kept in rules.items() if not kept) or 0)
