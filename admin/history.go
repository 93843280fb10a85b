package admin

import (
	"fmt"
	"time"

	"github.com/postroom/postroom/internal/state"
	"github.com/postroom/postroom/internal/store/history"
	"github.com/postroom/postroom/internal/store/relay/relayadmin"
	"github.com/postroom/postroom/internal/store/session"
)

// HistoryStatus says whether the database is the one that its schema last worked in, and what it has lost.
type HistoryStatus struct {
	Schema string `json:"schema"`
	// SchemaID is shared by the schema's backups and clones, until one is adopted as a copy.
	SchemaID string `json:"schema_id"`
	// Unadopted is why the database waits for [Admin.Adopt]: elsewhere, stale or clone. It is empty if it does not.
	Unadopted string `json:"unadopted"`
	// LastPulse is the last sign of a running relay, consumer or worker.
	LastPulse time.Time `json:"last_pulse"`
	// Undecided means that it is still open whether a failover lost commits.
	Undecided bool `json:"undecided"`
	// Lossless is what [Admin.DeclareFailovers] recorded.
	Lossless bool `json:"lossless"`
	// Losses has the last 100, oldest first.
	Losses []Loss `json:"losses"`
	// SetAside counts the messages of [Admin.Aside].
	SetAside int64 `json:"set_aside"`
}

// A Loss means that commits made between RestorePoint and DetectedAt may be gone.
type Loss struct {
	RestorePoint time.Time `json:"restore_point"`
	DetectedAt   time.Time `json:"detected_at"`
	// Evidence is write_missing, offset_ahead, unvouched or restored.
	Evidence string `json:"evidence"`
}

// showLossFor is how long a loss stays among the problems.
const showLossFor = 24 * time.Hour

func (r *statusReader) readHistory(tx *session.Tx) error {
	s, err := history.Read(tx.Ctx, querier(tx), tx.Schema)
	if err != nil {
		return err
	}
	r.History = HistoryStatus{
		Schema: tx.Schema.String(), SchemaID: s.SchemaID, Unadopted: string(s.Unadopted), LastPulse: s.LastPulse, Undecided: s.Undecided, Lossless: s.Lossless,
		Losses: convert(s.Losses, func(l history.Loss) Loss { return Loss{l.RestorePoint, l.DetectedAt, string(l.Evidence)} }),
	}
	for _, c := range conditionsOf(s, tx.Now.Add(-showLossFor)) {
		r.Problems = append(r.Problems, c.Finding)
	}
	if s.Undecided && s.Unadopted == "" {
		r.report("failover", Warning, "", "Wait for up to a minute, with the workers running.",
			"The database has failed over or restarted. Operations from before wait until it is known whether commits were lost.")
	}
	r.History.SetAside, err = relayadmin.Aside{Seen: tx.Now}.Count(tx, r.CountLimit)
	if r.noteCap(r.History.SetAside); r.History.SetAside > 0 {
		r.report("aside", Warning, "", fmt.Sprintf("Run `%s`, and release or discard them.", s.Command("aside list")),
			"An adoption has set %s aside.", r.counted(r.History.SetAside, "message"))
	}
	return err
}

// A condition is a finding about the database itself, which also gets an alert.
type condition struct {
	Finding
	// id tells one occurrence from the next.
	id string
}

// conditionsOf returns the need for an adoption, and the losses detected after a time.
func conditionsOf(s history.State, after time.Time) (list []condition) {
	if s.Unadopted != "" {
		list = append(list, condition{Finding{Check: "unadopted", Level: Fault,
			Text: "The database is not adopted, so its relay, consumers and workers wait: " + s.Unadopted.Text() + ".",
			Fix:  fmt.Sprintf("Run `%s` to see the choices.", s.Command("adopt"))}, s.LastPulse.Format(time.RFC3339Nano)})
	}
	for _, l := range s.Losses {
		if l.DetectedAt.After(after) {
			list = append(list, condition{Finding{Check: "loss", Level: Warning,
				Text: fmt.Sprintf("Commits between %s and %s may be lost: %s.", l.RestorePoint.Format(time.RFC3339), l.DetectedAt.Format(time.RFC3339), l.Evidence.Text()),
				Fix: fmt.Sprintf("Consumers read again what is missing. Run `%s` for operations that need a person, and repeat any discards and erasures of that time.",
					s.Command("list --groups"))}, l.ID})
		}
	}
	return list
}

// kindDatabase is the kind of an alert about a condition, which has no cases.
const kindDatabase state.Kind = "database"
