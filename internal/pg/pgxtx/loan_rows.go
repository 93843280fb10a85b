package pgxtx

import (
	"cmp"
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// lentRows reach the connection only while their loan lasts.
type lentRows struct {
	pgx.Rows
	loan *loan
	ctx  context.Context //nolint:containedctx // that of the query
	// err is the first error, whether pgx's or the loan's.
	err  error
	done bool
}

// rows wraps what a query returned. As with pgx, there are rows even with an error.
func (l *loan) rows(ctx context.Context, rows pgx.Rows, err error) (pgx.Rows, error) {
	if err != nil {
		return pgx.FailedBatchResults(new(pgx.Batch), err).Query()
	}
	return &lentRows{Rows: rows, loan: l, ctx: ctx}, nil
}

func (r *lentRows) use(fn func() error) error {
	err := r.loan.use(r.ctx, fn)
	r.err = cmp.Or(r.err, err)
	return err
}

func (r *lentRows) Next() (more bool) {
	if !r.done {
		_ = r.use(func() error {
			more = r.Rows.Next()
			return r.Rows.Err()
		})
	}
	r.done = !more
	return more
}

func (r *lentRows) Scan(dest ...any) error {
	return r.use(func() error { return r.Rows.Scan(dest...) })
}

func (r *lentRows) Values() (values []any, err error) {
	err = r.use(func() (err error) {
		values, err = r.Rows.Values()
		return err
	})
	return values, err
}

func (r *lentRows) Close() {
	if !r.done {
		_ = r.use(func() error {
			r.Rows.Close()
			return r.Rows.Err()
		})
	}
	r.done = true
}

func (r *lentRows) Err() error      { return r.err }
func (r *lentRows) Conn() *pgx.Conn { return r.loan.conn() }

type lentRow struct{ rows pgx.Rows }

func (r lentRow) Scan(dest ...any) error {
	err := pgx.ErrNoRows
	if r.rows.Next() {
		err = r.rows.Scan(dest...)
	}
	if r.rows.Close(); r.rows.Err() != nil {
		return r.rows.Err()
	}
	return err
}

// A lentBatch reaches the connection only while its loan lasts.
type lentBatch struct {
	pgx.BatchResults
	loan *loan
	ctx  context.Context //nolint:containedctx // that of the batch
}

func (b *lentBatch) Exec() (tag pgconn.CommandTag, err error) {
	err = b.loan.use(b.ctx, func() (err error) {
		tag, err = b.BatchResults.Exec()
		return err
	})
	return tag, err
}

func (b *lentBatch) Query() (pgx.Rows, error) {
	var rows pgx.Rows
	err := b.loan.use(b.ctx, func() (err error) {
		rows, err = b.BatchResults.Query() //nolint:sqlclosecheck // the caller closes them, or else the batch
		return err
	})
	return b.loan.rows(b.ctx, rows, err)
}

func (b *lentBatch) QueryRow() pgx.Row {
	rows, _ := b.Query() // Scan closes them, and returns their error
	return lentRow{rows}
}

func (b *lentBatch) Close() error { return b.loan.use(b.ctx, b.BatchResults.Close) }
