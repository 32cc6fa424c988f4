#!/bin/bash
python3 - <<'END'
import json
from urllib.request import urlopen

for order in json.load(urlopen("http://orders:8080/orders")):
    if order["paid"]:
        urlopen(f"http://orders:8080/orders/{order['id']}/ship", data=b"")
END
