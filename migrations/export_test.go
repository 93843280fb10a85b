package migrations

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"testing/fstest"

	"github.com/postroom/postroom/internal/pg/pgschema"
)

// UpAsLaterRelease migrates as a release would that has one more migration, body.
func UpAsLaterRelease(ctx context.Context, db *sql.DB, cfg Config, body string, oldestClient int) error {
	const next = pgschema.Needed + 1
	body += fmt.Sprintf("; INSERT INTO postroom.migration (version, oldest_client) VALUES (%d, %d)", next, oldestClient)
	files := fstest.MapFS{fmt.Sprintf("sql/%04d_later.up.sql", next): {Data: []byte(body)}}
	names, err := fs.Glob(embedded, "sql/*")
	if err != nil {
		return err
	}
	for _, name := range names {
		data, err := embedded.ReadFile(name)
		if err != nil {
			return err
		}
		files[name] = &fstest.MapFile{Data: data}
	}
	r, err := newRunner(db, cfg, files)
	if err != nil {
		return err
	}
	if err := r.up(ctx, next); !errors.Is(err, pgschema.ErrNew) { // which is this build's view, not that release's
		return err
	}
	return nil
}
