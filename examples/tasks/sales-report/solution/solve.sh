#!/bin/bash
set -eu
python3 - <<'EOF'
import collections, csv, decimal, json

orders = {row["order"]: row for row in csv.DictReader(open("orders.csv"))}
cents = collections.Counter()
for row in orders.values():
    if row["status"] != "cancelled":
        price = decimal.Decimal(row["price"].replace(",", ""))
        cents[row["region"].strip().lower()] += int(100 * price) * int(row["quantity"])
json.dump(cents, open("report.json", "w"))
EOF
