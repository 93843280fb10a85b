package oncestore

import "context"

const unfinishedSQL = `
UPDATE postroom.operation SET state = 'unknown', cause = 'committed_early', in_doubt = true,
    attention = 'unknown', attention_at = clock_timestamp(), alerted_at = NULL
WHERE name = $1 AND key = $2`

// SaveUnfinished marks a local operation as unknown, and sets a savepoint for its work. Saving the result
// replaces the mark, so others see it only if the work commits the transaction itself.
func (s *Store) SaveUnfinished(ctx context.Context, tx Tx, r *Row) error {
	if _, err := s.count(ctx, tx, unfinishedSQL, r.Name, r.Key); err != nil {
		return err
	}
	_, err := tx.ExecContext(ctx, `SAVEPOINT postroom_work`)
	return err
}

// KeepWork releases the savepoint of [Store.SaveUnfinished]. That also ends a READ ONLY that the work has set.
func (s *Store) KeepWork(ctx context.Context, tx Tx) error {
	_, err := tx.ExecContext(ctx, `RELEASE SAVEPOINT postroom_work`)
	return err
}

// UndoWork rolls back to the savepoint of [Store.SaveUnfinished], and so undoes the work's settings too.
func (s *Store) UndoWork(ctx context.Context, tx Tx) error {
	_, err := tx.ExecContext(ctx, `ROLLBACK TO SAVEPOINT postroom_work`)
	return err
}
