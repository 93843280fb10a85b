package oncestore

import (
	"context"

	"github.com/postroom/postroom/internal/pg/pgtx"
	"github.com/postroom/postroom/internal/run/task"
	"github.com/postroom/postroom/internal/wire/tag"
)

// conversation is the value of the column of that name.
func (in Intent) conversation() int64 { return int64(tag.Conversation(in.Baggage.Correlation)) }

// ApplySettings gives a hook or local work the settings, the role and the search path with which its operation was asked for.
func ApplySettings(ctx context.Context, tx pgtx.Execer, b task.Baggage) error {
	for name, value := range b.Settings {
		if err := pgtx.SetLocal(ctx, tx, name, value, b.Role); err != nil {
			return err
		}
	}
	if len(b.Schemas) > 0 {
		return pgtx.SetSearchPath(ctx, tx, b.Schemas)
	}
	return nil
}

const settingSQL = `SELECT coalesce(pg_catalog.current_setting($1, true), '')`

// undoSettingsSQL returns the statements that will take back the settings of [ApplySettings].
func undoSettingsSQL(ctx context.Context, tx pgtx.Querier, b task.Baggage) (stmts string, _ error) {
	for name := range b.Settings {
		var value string
		if err := tx.QueryRow(ctx, settingSQL, name).Scan(&value); err != nil {
			return "", err
		}
		stmts += pgtx.ThenSetCustom(name, value)
	}
	return stmts, nil
}
