package pgxtx

import (
	"context"
	"encoding/hex"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/postroom/postroom/internal/run/task"
)

// forTenant gives each tenant's schema its own entries in pgx's caches, which go by a statement's text.
// Under another search path the server finds a prepared statement's tables anew, but keeps the types of its arguments
// and its result, and each schema has its own enums and domains. One word is the name of a prepared statement.
func forTenant(ctx context.Context, query string) string {
	schema := task.SchemaOf(ctx)
	if schema == "" || !strings.ContainsAny(query, " \t\n") {
		return query
	}
	return query + "\n-- schema " + hex.EncodeToString([]byte(schema))
}

// batchForTenant leaves b as it is, since its owner may send it again.
func batchForTenant(ctx context.Context, b *pgx.Batch) *pgx.Batch {
	if b == nil || task.SchemaOf(ctx) == "" {
		return b
	}
	own := new(pgx.Batch)
	for _, q := range b.QueuedQueries {
		own.Queue(forTenant(ctx, q.SQL), q.Arguments...).Fn = q.Fn
	}
	return own
}
