import json
from urllib.request import urlopen

counts = {name: item["count"] for name, item in json.load(urlopen("http://127.0.0.1:8080")).items()}
assert counts == {"bolts": 100, "nuts": 240, "washers": 50, "springs": 12}, counts
