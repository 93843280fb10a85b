package compat_test

import (
	"context"
	"fmt"
	"slices"
	"testing"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/inbox/inboxtest"
	events "github.com/postroom/postroom/internal/compat/testdata/generated/v1"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/outbox"
)

// Ids and keys are made by the runtime. If they changed, a repeat would take effect again, and a key would move.
func TestReleasedGeneratedCodeStillRuns(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	publisher, recorder := events.NewRecordingPublisher()
	seats := []events.SeatBooked{{Hall: "A:1", Row: 7, Seat: 12}, {Hall: "B", Row: 1, Seat: 1}}
	testenv.Must(t, publisher.CustomerJoinedV1(ctx, nil, events.CustomerJoinedV1{ID: "C-1", Name: "A One"}))
	testenv.Must(t, publisher.CustomerJoined(ctx, nil, events.CustomerJoined{ID: "C-1"}, outbox.Options{Tombstone: true}))
	testenv.Must(t, publisher.WithCodec(outbox.JSON{}).SeatBookedBatch(ctx, nil, seats))
	if _, err := publisher.SeatBookedMessage(ctx, events.SeatBooked{Hall: "A"}); err == nil {
		t.Error("an event that is not valid made a message")
	}
	if got := recorder.SeatBooked(); len(got) != 2 || *got[1] != seats[1] {
		t.Errorf("the recorded events are %v", got)
	}

	db := testenv.DB(t)
	in := must(inbox.New(db.DB, "box-office", inbox.Config{Schema: db.Schema}))(t)
	var handled string
	events.HandleCustomerJoined(in, func(_ context.Context, _ *sqlx.Tx, m inbox.Event[events.CustomerJoined]) error {
		handled = fmt.Sprint(m.Data)
		return nil
	})
	events.HandleSeatBookedBatch(in, func(_ context.Context, _ *sqlx.Tx, batch []inbox.Event[events.SeatBooked]) error {
		handled = fmt.Sprint(batch[0].Data)
		return nil
	}, inbox.EventConfig{BatchSize: 10})

	var got []string
	for _, m := range recorder.Messages() {
		result := inboxtest.New(t, in).Deliver(m).Result
		got = append(got, fmt.Sprintf("%s %s v%d %s key=%s id=%s %s %s %s", m.Topic, m.Type, m.Version, m.ContentType, m.Key, m.ID, m.Payload, result, handled))
	}
	want := []string{
		`customers customer.joined v1 application/json key=C-1 id=customer.joined:C-1 {"id":"C-1","name":"A One"} applied &{C-1 Dear A}`,
		`customers customer.joined v3  key=C-1 id=customer.joined:C-1:%tombstone  applied <nil>`,
		`seats seat.booked v1 application/vnd.seat+json key=A%3A1:7 id=seat.booked:A%3A1:7:12 {"hall":"A:1","row":7,"seat":12} applied &{A:1 7 12}`,
		`seats seat.booked v1 application/vnd.seat+json key=B:1 id=seat.booked:B:1:1 {"hall":"B","row":1,"seat":1} applied &{B 1 1}`,
	}
	if !slices.Equal(got, want) {
		t.Errorf("the messages are\n%#q, want\n%#q", got, want)
	}
}
