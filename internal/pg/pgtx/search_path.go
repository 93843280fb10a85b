package pgtx

import (
	"context"
	"errors"
	"fmt"
	"strings"
)

// ErrNoSchema means that a tenant's schema does not exist, or that the current role may not use it.
var ErrNoSchema = errors.New("there is no such schema, or the role may not use it")

// The server passes over a schema in the path that is absent or forbidden, and cuts a long name short. Either would lead
// to another schema's tables, so the path is set only if the whole name is that of a schema which the role can use.
const searchPathSQL = `SELECT pg_catalog.set_config('search_path', $2, true) FROM pg_catalog.pg_namespace
WHERE nspname OPERATOR(pg_catalog.=) $1::pg_catalog.text::pg_catalog.name AND nspname::pg_catalog.text OPERATOR(pg_catalog.=) $1::pg_catalog.text
  AND pg_catalog.has_schema_privilege(oid, 'USAGE')`

// SetSearchPath has tx search only schemas until it ends. The first must exist.
// The server then looks up the names in each prepared statement again.
func SetSearchPath(ctx context.Context, tx Execer, schemas []string) error {
	var path strings.Builder
	for _, name := range schemas {
		path.WriteString(`"` + strings.ReplaceAll(name, `"`, `""`) + `",`)
	}
	// Unless it is named, the temporary schema is searched first, and its tables outlast a tenant's transaction.
	result, err := tx.ExecContext(ctx, searchPathSQL, schemas[0], path.String()+"pg_temp")
	if err != nil {
		return err
	}
	n, err := result.RowsAffected()
	if err == nil && n == 0 {
		err = fmt.Errorf("schema %q: %w", schemas[0], ErrNoSchema)
	}
	return err
}
