-- name: InsertOrder :exec
INSERT INTO orders (id, cents) VALUES ($1, $2);

-- name: LockOrder :one
SELECT cents, state FROM orders WHERE id = $1 FOR UPDATE;

-- name: EndOrder :execrows
UPDATE orders SET state = $2 WHERE id = $1 AND state = 'pending';

-- name: OrderState :one
SELECT state FROM orders WHERE id = $1;
