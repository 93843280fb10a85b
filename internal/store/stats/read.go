package stats

import (
	"time"

	"github.com/postroom/postroom/internal/store/session"
)

// A Sum is one metric's count over one step of time.
type Sum struct {
	At     time.Time
	Metric Metric
	Count  int64
}

const sumsSQL = `
SELECT date_bin(make_interval(secs => $2), minute, $1) AS at, metric, sum(count)::bigint AS count FROM postroom.stat
WHERE minute >= $1 AND ($3 = '' OR kind = $3) AND ($4 = '' OR name = $4) AND NOT starts_with(metric, '` + byTopic + `') GROUP BY 1, 2`

// Sums adds up the counts since from, by steps. An empty kind or name means all.
func Sums(tx *session.Tx, from time.Time, step time.Duration, kind Kind, name string) ([]Sum, error) {
	return session.All[Sum](tx, sumsSQL, from, step.Seconds(), kind, name)
}

// A Total is one series' count.
type Total struct {
	Kind   Kind
	Name   string
	Metric Metric
	Count  int64
}

const totalsSQL = `SELECT kind, name, metric, sum(count)::bigint AS count FROM postroom.stat WHERE minute >= $1 GROUP BY 1, 2, 3`

// Totals adds up each series since from.
func Totals(tx *session.Tx, from time.Time) ([]Total, error) {
	return session.All[Total](tx, totalsSQL, from)
}
