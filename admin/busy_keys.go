package admin

import (
	"fmt"

	"github.com/postroom/postroom/internal/store/inbox/inboxadmin"
	"github.com/postroom/postroom/internal/store/session"
)

// A key is named once it has longBacklog parked messages, or shortBacklog behind one that has waited ten seconds.
const longBacklog, shortBacklog = 1000, 10

// reportBusyKeys names each by one of its messages, since a key is content, which a status never has.
func (r *statusReader) reportBusyKeys(tx *session.Tx, c inboxadmin.Consumer) error {
	if c.Queued < shortBacklog || c.Paused || c.Running == 0 {
		return nil
	}
	keys, err := inboxadmin.BusyKeys(tx, c.Name, longBacklog, shortBacklog)
	for _, k := range keys {
		next := fmt.Sprintf("Run `postroom show parked:%d` to see the key. It drains by itself, in order; a quicker handler or finer keys would help.", k.Last)
		r.report("hot_key", Warning, c.Name, next, "Consumer %s has a hot key on topic %s, that of parked:%d, with a backlog of %s or more.",
			c.Name, k.Topic, k.Last, plural(k.Behind, "message"))
	}
	return err
}
