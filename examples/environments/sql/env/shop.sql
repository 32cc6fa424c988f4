-- A made-up shop. Every value follows from its row's number, so each build gives the same data.
CREATE TABLE customers (id INTEGER PRIMARY KEY, name TEXT, city TEXT, joined DATE);
CREATE TABLE products (id INTEGER PRIMARY KEY, name TEXT, category TEXT, price_cents INTEGER);
CREATE TABLE orders (id INTEGER PRIMARY KEY, customer_id INTEGER, product_id INTEGER, quantity INTEGER, placed DATE, status TEXT);

CREATE TEMP TABLE numbers AS
WITH RECURSIVE counted(n, r) AS (SELECT 1, 20240229 UNION ALL SELECT n + 1, r * 48271 % 2147483647 FROM counted WHERE n < 1500)
SELECT n, r FROM counted;

INSERT INTO customers
SELECT n, printf('customer-%03d', n),
  json_extract('["Accra", "Bergen", "Cusco", "Delhi", "Essen", "Fukuoka", "Gdansk", "Hobart", "Izmir", "Jaipur"]', printf('$[%d]', r / 7 % 10)),
  date('2023-01-01', printf('+%d days', r / 100 % 365))
FROM numbers WHERE n <= 120;

INSERT INTO products
SELECT n, printf('product-%02d', n),
  json_extract('["books", "garden", "kitchen", "music", "sports", "tools", "toys", "travel"]', printf('$[%d]', n % 8)),
  299 + r / 13 % 9000
FROM numbers WHERE n <= 48;

INSERT INTO orders
SELECT n, 1 + r / 3 % 120, 1 + r / 400 % 48, 1 + r / 20000 % 4, date('2024-01-01', printf('+%d days', r / 100000 % 366)),
  CASE r / 11 % 10 WHEN 0 THEN 'cancelled' WHEN 1 THEN 'returned' ELSE 'delivered' END
FROM numbers;
