package cases

import (
	"fmt"
	"slices"
	"time"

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
func LatestEvents(tx *session.Tx, stmt string, args ...any) ([]Event, error) {
	rows, err := session.All[struct {
		Event
		Step int64
	}](tx, fmt.Sprintf("SELECT * FROM (%s) e ORDER BY at DESC, step DESC LIMIT %d", stmt, MaxEvents), args...)
	var events []Event
	for _, r := range slices.Backward(rows) {
		events = append(events, r.Event)
	}
	return events, err
}
