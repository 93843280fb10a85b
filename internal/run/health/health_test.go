package health_test

import (
	"errors"
	"io"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/postroom/postroom/internal/run/health"
)

var (
	database = health.Part{Name: "database"}
	brokers  = health.Part{Name: "brokers", Rank: 1}
)

func TestLastingFaultIsLoggedOnceAMinute(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log strings.Builder
		changes, began := 0, time.Now()
		tracker := health.Tracker{Logger: slog.New(slog.NewTextHandler(&log, nil)), Changed: func() { changes++ }}
		tracker.Set(database, nil)
		for range 90 {
			tracker.Set(database, io.EOF)
			time.Sleep(time.Second)
		}
		if fault, ok := tracker.Fault(database); !ok || !fault.Since.Equal(began) {
			t.Errorf("got %+v, want a fault since %v", fault, began)
		}
		tracker.Set(database, nil)
		if strings.Count(log.String(), "cannot work") != 2 || strings.Count(log.String(), "is over") != 1 || changes != 3 {
			t.Errorf("%d changes, and the log\n%s", changes, &log)
		}
	})
}

func TestHeldFaultLastsUntilItsLastRelease(t *testing.T) {
	var tracker health.Tracker
	first, second := tracker.Hold(brokers, io.EOF), tracker.Hold(brokers, io.ErrClosedPipe)
	tracker.Set(database, io.EOF)
	first()
	faults := tracker.Faults()
	if len(faults) != 2 || faults[0].Part != database || !errors.Is(faults[1].Err, io.ErrClosedPipe) {
		t.Errorf("got %+v, want the database and then the brokers' latest error", faults)
	}
	second()
	if fault, ok := tracker.Fault(brokers); ok {
		t.Errorf("%+v outlasts its holders", fault)
	}
}
