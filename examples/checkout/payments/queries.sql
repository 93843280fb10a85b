-- name: MarkCharged :one
INSERT INTO payment (order_id, charge) VALUES ($1, $2)
ON CONFLICT (order_id) DO UPDATE SET charge = excluded.charge RETURNING *;

-- name: MarkUnwanted :one
INSERT INTO payment (order_id, unwanted) VALUES ($1, true)
ON CONFLICT (order_id) DO UPDATE SET unwanted = true RETURNING *;
