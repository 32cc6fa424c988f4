#!/bin/bash
set -eu
cat >query.sql <<'EOF'
SELECT name FROM members JOIN loans ON loans.member = members.id
GROUP BY members.id HAVING max(day) < '2024-01-01' ORDER BY name;
EOF
