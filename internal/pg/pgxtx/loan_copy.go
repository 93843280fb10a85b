package pgxtx

import (
	"context"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/postroom/postroom/internal/run/guard"
)

// A guardedSource keeps a panic from the goroutine in which pgx reads and encodes the rows of CopyFrom.
type guardedSource struct {
	source pgx.CopyFromSource
	types  *pgtype.Map
	fields []pgconn.FieldDescription
	values []any
	err    error
}

// describe learns the columns' types, on which it depends which of a value's methods pgx calls.
func (s *guardedSource) describe(ctx context.Context, conn *pgx.Conn, table pgx.Identifier, columns []string) error {
	quoted := make([]string, len(columns))
	for i, name := range columns {
		quoted[i] = pgx.Identifier{name}.Sanitize()
	}
	sd, err := conn.PgConn().Prepare(ctx, "", "SELECT "+strings.Join(quoted, ",")+" FROM "+table.Sanitize(), nil)
	if err != nil {
		return err
	}
	s.types, s.fields = conn.TypeMap(), sd.Fields
	return nil
}

func (s *guardedSource) Next() (more bool) {
	s.err = guard.Call("a row of CopyFrom", func() (err error) {
		if more = s.source.Next(); !more {
			return s.source.Err()
		}
		if s.values, err = s.source.Values(); err == nil {
			s.tryEncoding()
		}
		return err
	})
	return more && s.err == nil
}

// tryEncoding does under the guard what pgx is about to do outside it. Errors are left for pgx to find.
func (s *guardedSource) tryEncoding() {
	for i, v := range s.values[:min(len(s.values), len(s.fields))] {
		switch v.(type) {
		case nil, string, []byte, bool, int, int16, int32, int64, float32, float64, time.Time: // no users' code
		default:
			if _, err := s.types.Encode(s.fields[i].DataTypeOID, pgtype.BinaryFormatCode, v, nil); err != nil {
				_, _ = s.types.Encode(s.fields[i].DataTypeOID, pgtype.TextFormatCode, v, nil)
			}
		}
	}
}

func (s *guardedSource) Values() ([]any, error) { return s.values, nil }
func (s *guardedSource) Err() error             { return s.err }
