package pgxtx

import (
	"bytes"
	"context"
	"database/sql"
	"database/sql/driver"
	"fmt"
	"slices"
	"sync"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/postroom/postroom/internal/pg/pgtx"
)

// A session is a connection or a transaction.
type session interface {
	Exec(ctx context.Context, query string, args ...any) (pgconn.CommandTag, error)
	Query(ctx context.Context, query string, args ...any) (pgx.Rows, error)
}

// withArguments appends args as lib/pq would send them: a number is text, and so fits a parameter of any type.
func withArguments(to, args []any) ([]any, error) {
	for _, arg := range args {
		v, err := driver.DefaultParameterConverter.ConvertValue(arg)
		if err != nil {
			return nil, err
		}
		switch v.(type) {
		case int64, float64, bool:
			v = fmt.Sprint(v)
		}
		to = append(to, v)
	}
	return to, nil
}

func exec(ctx context.Context, s session, mode pgx.QueryExecMode, query string, args []any) (sql.Result, error) {
	args, err := withArguments([]any{mode}, args)
	if err != nil {
		return nil, err
	}
	tag, err := s.Exec(ctx, query, args...)
	if err != nil {
		return nil, err
	}
	return driver.RowsAffected(tag.RowsAffected()), nil
}

// Other types come as text, which a string or a scanner can take. The text of these depends on settings.
var binaryColumns = pgx.QueryResultFormatsByOID{
	pgtype.ByteaOID: pgtype.BinaryFormatCode, pgtype.TimestamptzOID: pgtype.BinaryFormatCode, pgtype.Float8OID: pgtype.BinaryFormatCode,
}

func read(ctx context.Context, s session, mode pgx.QueryExecMode, query string, args []any) (*result, error) {
	args, err := withArguments([]any{mode, binaryColumns}, args)
	if err != nil {
		return nil, err
	}
	rows, err := s.Query(ctx, query, args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	r := new(result)
	for rows.Next() {
		if r.fields == nil {
			r.fields = slices.Clone(rows.FieldDescriptions())
		}
		row := slices.Clone(rows.RawValues())
		for i := range row {
			row[i] = bytes.Clone(row[i])
		}
		r.rest = append(r.rest, row)
	}
	return r, rows.Err()
}

// readText runs statements without arguments in one round trip, and returns the first rows among their results.
func readText(ctx context.Context, conn *pgconn.PgConn, stmts string) (*result, error) {
	results, err := conn.Exec(ctx, stmts).ReadAll()
	if err != nil {
		return nil, err
	}
	for _, r := range results {
		if r.CommandTag.Select() || len(r.Rows) > 0 {
			return &result{fields: r.FieldDescriptions, rest: r.Rows}, nil
		}
	}
	return new(result), nil
}

// A result is rows in memory, so that nothing of Postroom's is ever open on a connection.
type result struct {
	fields []pgconn.FieldDescription
	row    [][]byte
	rest   [][][]byte
}

func (r *result) Next() bool {
	if len(r.rest) == 0 {
		return false
	}
	r.row, r.rest = r.rest[0], r.rest[1:]
	return true
}

// The connection's own map may be in another goroutine's hands by the time of a scan.
var typeMaps = sync.Pool{New: func() any { return pgtype.NewMap() }}

func (r *result) Scan(dest ...any) error {
	types := typeMaps.Get().(*pgtype.Map)
	defer typeMaps.Put(types)
	return pgx.ScanRow(types, r.fields, r.row, dest...)
}

func (*result) Err() error   { return nil }
func (*result) Close() error { return nil }

type firstRow struct {
	rows pgtx.Rows
	err  error
}

func (f firstRow) Scan(dest ...any) error {
	if f.err != nil {
		return f.err
	} else if !f.rows.Next() {
		return sql.ErrNoRows
	}
	return f.rows.Scan(dest...)
}
