package neighbours

import (
	"os"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/postroom/postroom/internal/testing/stack"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/kafkaio"
)

func TestTheDocumentedTriggerDivertsAnOldOutbox(t *testing.T) {
	t.Parallel()
	page, err := os.ReadFile("../../docs/moving.md")
	testenv.Must(t, err)
	trigger := regexp.MustCompile("CREATE FUNCTION forward_outbox[^`]*").Find(page)
	name := testenv.Name("order")
	s := &site{Database: testenv.DBAt(t, testenv.Postgres(t, nil).URL()), t: t, topic: "outbox.event." + name}
	testenv.CreateTopic(t, testenv.Kafka(t), s.topic, 1, nil)
	s.Do(stack.DebeziumTable("outbox", "jsonb"))
	s.Do(string(trigger))

	const id = "0194a000-0000-7000-8000-000000000001"
	s.Do(`INSERT INTO public.outbox VALUES ($1, $2, '1042', 'order.placed', '{"cents":5}')`, id, name)
	s.publish(kafkaio.PublisherConfig{})
	r := s.records(1)[0]
	got := []string{string(r.Key), string(r.Value), testenv.Header(r, "id"), testenv.Header(r, "type"), testenv.Header(r, "message_id")}
	if want := []string{"1042", `{"cents": 5}`, id, "order.placed", id}; !reflect.DeepEqual(got, want) {
		t.Errorf("the record has %s, want %s", strings.Join(got, ", "), strings.Join(want, ", "))
	}
	if n := s.Int(`SELECT count(*) FROM public.outbox`); n != 0 {
		t.Errorf("the old outbox got %d rows, which would be published too", n)
	}
}
