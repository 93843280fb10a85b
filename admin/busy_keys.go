package admin

import (
	"fmt"

	"github.com/postroom/postroom/internal/store/inbox/inboxadmin"
	"github.com/postroom/postroom/internal/store/session"
)

// busyKeyBacklog is how many parked messages make a key worth naming.
const busyKeyBacklog = 1000

// reportBusyKeys names each by one of its messages, since a key is content, which a status never has.
func (r *statusReader) reportBusyKeys(tx *session.Tx, c inboxadmin.Consumer) error {
	if c.Queued < busyKeyBacklog || c.Paused || c.Running == 0 {
		return nil
	}
	keys, err := inboxadmin.BusyKeys(tx, c.Name, busyKeyBacklog)
	for _, k := range keys {
		next := fmt.Sprintf("Run `postroom show parked:%d` to see the key. It drains by itself, in order; a quicker handler or finer keys would help.", k.Last)
		r.report("hot_key", Warning, c.Name, next, "Consumer %s has a hot key on topic %s, that of parked:%d, with a backlog of %s or more.",
			c.Name, k.Topic, k.Last, plural(busyKeyBacklog, "message"))
	}
	return err
}
