-- name: AddStock :exec
INSERT INTO stock (item, count) VALUES ($1, $2)
ON CONFLICT (tenant, item) DO UPDATE SET count = stock.count + excluded.count;

-- name: Reserve :execrows
WITH taken AS (UPDATE stock SET count = count - 1 WHERE stock.item = $2 AND count > 0 RETURNING item)
INSERT INTO reservation (order_id, item) SELECT $1, item FROM taken;

-- name: Release :exec
WITH released AS (DELETE FROM reservation WHERE order_id = $1 RETURNING item)
UPDATE stock SET count = count + 1 WHERE item IN (SELECT item FROM released);
