package cases

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/postroom/postroom/internal/state"
	"github.com/postroom/postroom/internal/store/session"
)

// MaxEvents is how many events a timeline has. It leaves out older ones.
const MaxEvents = 200

// An Event is one step in the history of a case. admin.Event describes the fields.
type Event struct {
	At                                  time.Time
	Place, Name, ID, Ref, What, Summary string
	Attempt                             int
	WaitSeconds                         float64
	Error, Who, Why, TraceID            string
}

// LatestEvents returns the last events of a statement, the oldest first. The column step orders those of one time.
// The columns state and code, if it has them, are put into words before and after the summary.
func LatestEvents(tx *session.Tx, stmt string, args ...any) ([]Event, error) {
	rows, err := session.All[struct {
		Event
		Step  int64
		State state.State
		Code  string
	}](tx, fmt.Sprintf("SELECT * FROM (%s) e ORDER BY at DESC, step DESC LIMIT %d", stmt, MaxEvents), args...)
	var events []Event
	for _, r := range slices.Backward(rows) {
		if r.State != "" {
			r.Summary = strings.ToLower(r.State.Info().Label) + r.Summary
		}
		if r.Code != "" {
			r.Summary += ": " + state.Cause(r.Code)
		}
		events = append(events, r.Event)
	}
	return events, err
}
