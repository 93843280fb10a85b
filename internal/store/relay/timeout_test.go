package relaystore_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/google/uuid"

	relaystore "github.com/postroom/postroom/internal/store/relay"
	"github.com/postroom/postroom/internal/testing/testenv"
)

// The relay doubles its timeout after the first kind only.
func TestSlownessIsToldFromSilence(t *testing.T) {
	t.Parallel()
	direct := testenv.DB(t)
	db, proxy := direct.Proxied()
	begin := func() error {
		_, err := relaystore.Begin(t.Context(), db, db.Name, uuid.New(), relaystore.Permit{}, 200*time.Millisecond)
		return err
	}
	testenv.Must(t, db.PingContext(t.Context()))
	proxy.Swallow()
	if err := begin(); !errors.Is(err, context.DeadlineExceeded) || errors.Is(err, relaystore.ErrTooSlow) {
		t.Errorf("a silent connection gives %v", err)
	}

	lock := direct.MustBegin()
	defer lock.Rollback()
	lock.MustExec(direct.SQL(`LOCK postroom.outbox`))
	// A busy machine may answer the cancellation so late that it looks silent.
	testenv.Eventually(t, "a blocked statement is too slow", func() bool { return errors.Is(begin(), relaystore.ErrTooSlow) })
}
