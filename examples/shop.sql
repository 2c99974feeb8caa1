CREATE TABLE IF NOT EXISTS orders (tenant, id, item, city, paid_cents, PRIMARY KEY (tenant, id));
CREATE TABLE IF NOT EXISTS refunds (key PRIMARY KEY, tenant, order_id, cents, reason);

CREATE VIEW IF NOT EXISTS balances AS
SELECT *, (SELECT coalesce(sum(cents), 0) FROM refunds WHERE tenant = orders.tenant AND order_id = id) AS refunded_cents
FROM orders;

INSERT OR IGNORE INTO orders VALUES
    ('acme', 'A-1001', 'Espresso machine', 'Bergen', 24900),
    ('acme', 'A-1002', 'Coffee grinder', 'Bergen', 7900);

-- Enough history that a report is too large for a reply.
WITH RECURSIVE numbers (n) AS (SELECT 10001 UNION ALL SELECT n + 1 FROM numbers WHERE n < 29998)
INSERT OR IGNORE INTO orders
SELECT 'acme', 'B-' || n, 'Coffee beans', iif(n = 27182, 'Tromsø', 'Oslo'), 900 + n % 700 FROM numbers;
