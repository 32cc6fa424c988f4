import configparser
import subprocess

subprocess.run(["python3", "-I", "lint.py"], check=True)
settings = configparser.ConfigParser()
settings.read("service.ini")
assert (settings["service"]["name"], settings["service"]["workers"]) == ("billing", "4")
