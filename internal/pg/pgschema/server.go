package pgschema

import (
	"context"
	"fmt"
	"log/slog"
)

// UnfitSQL is an expression that says which of the database's settings Postroom cannot work with, and
// what to do, or is empty. The schema's functions are parsed under the settings of whoever calls them.
const UnfitSQL = `concat_ws(' ',
    CASE WHEN current_setting('server_encoding') <> 'UTF8' THEN format(
        'The database''s encoding is %s, not UTF8, so it can refuse a message whose id, type or headers are not ASCII. Use a database made with ENCODING ''UTF8''.',
        current_setting('server_encoding')) END,
    (SELECT string_agg(format('%s is off, which breaks the schema''s functions. Run: ALTER DATABASE %I SET %1$s = on; and see that no role or connection turns it off.',
        name, current_database()), ' ')
     FROM unnest(ARRAY['standard_conforming_strings', 'array_nulls']) name WHERE current_setting(name) = 'off'))`

// Unfit returns the value of [UnfitSQL].
func Unfit(ctx context.Context, q Querier) (why string, err error) {
	if err := q.QueryRowContext(ctx, "SELECT "+UnfitSQL).Scan(&why); err != nil {
		return "", fmt.Errorf("read the database's settings: %w", err)
	}
	return why, nil
}

// WarnIfUnfit is for a part that starts on a schema that exists, and so goes on as far as it can.
// A failure to ask is left for the part's own statements to report.
func WarnIfUnfit(ctx context.Context, q Querier, log *slog.Logger) {
	WarnIfUnfitBy(ctx, scanOn(ctx, q), log)
}

// WarnIfUnfitBy is [WarnIfUnfit] for any driver.
func WarnIfUnfitBy(ctx context.Context, scan Scan, log *slog.Logger) {
	var why string
	if scan("SELECT "+UnfitSQL, &why) == nil && why != "" {
		log.WarnContext(ctx, "the database's settings do not suit Postroom", "cause", why)
	}
}
