package admin

import (
	"strconv"

	"github.com/postroom/postroom/internal/state"
	"github.com/postroom/postroom/internal/store/audit"
	"github.com/postroom/postroom/internal/store/cases"
	"github.com/postroom/postroom/internal/store/inbox/inboxadmin"
	"github.com/postroom/postroom/internal/store/session"
)

// ignoredKind is the messages of one type that a consumer ignored before their handler was deployed.
type ignoredKind struct {
	inboxadmin.Ignored
	partitionKind
}

func (ignoredKind) refusal(change, cases.Facts) string { return "" }

func (ignoredKind) apply(tx *session.Tx, c change, rows []cases.Row) (records []audit.Record, err error) {
	for _, row := range rows {
		detail := map[string]string{"topic": row.Topic, "type": row.Type, "extent": row.Error}
		if c.action == state.Apply {
			replay, err := inboxadmin.ReplayIgnored(tx, row)
			if err != nil {
				return nil, err
			}
			detail["replay"] = strconv.FormatInt(replay, 10)
		}
		if detail["offsets"], err = inboxadmin.ForgetIgnored(tx, row); err != nil {
			return nil, err
		}
		records = append(records, recordOf(row, detail))
	}
	return records, nil
}
