package registry

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/sr"

	"github.com/postroom/postroom/internal/testing/billing"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/outbox"
)

func readNumber(ctx context.Context, c *Client, id int) error {
	_, err := c.ToJSON(ctx, "t", false, nil, framed(id, "\x02"))
	return err
}

func TestOnlyTheRegistrysOwnNotFoundIsAnUnknownID(t *testing.T) {
	t.Parallel()
	for _, tc := range []struct {
		status      int
		body, words string
	}{
		{401, `{"error_code":40101,"message":"SECRET is wrong"}`, "check the credentials"},
		{403, `{"error_code":40301,"message":"denied"}`, "check the credentials"},
		{429, ``, "429"},
		{500, `{"error_code":50001,"message":"the store failed"}`, "the store failed"},
		{503, `<html>SECRET</html>`, "503"},
		{404, `<html>SECRET</html>`, "check the URL"},
		{404, `{"error_code":404,"message":"HTTP 404 Not Found"}`, "check the URL"},
		{400, `{"error_code":40403}`, "400"},
		{302, ``, "302"},
		{200, `<html>SECRET</html>`, "decode"},
		{200, `{}`, "check the URL"},
	} {
		f := newFakeRegistry(t)
		f.answer(tc.status, tc.body)
		wantError(t, readNumber(t.Context(), f.client(Config{}), 1), outbox.ErrUnavailable, tc.words)
		_, err := f.client(Config{}).Encode(t.Context(), avroEnvelope(`"int"`), 1)
		wantError(t, err, outbox.ErrUnavailable, tc.words)
	}
	f := newFakeRegistry(t)
	wantError(t, readNumber(t.Context(), f.client(Config{}), 7), outbox.ErrUndecodable, "no schema 7")
	f.dropConnections()
	wantError(t, readNumber(t.Context(), f.client(Config{}), 7), outbox.ErrUnavailable, "unable to GET")
	wantError(t, readNumber(t.Context(), f.client(Config{}), -1), outbox.ErrUndecodable, "no schema")
}

func TestAFollowerThatLagsMakesNoUnknownID(t *testing.T) {
	t.Parallel()
	f := newFakeRegistry(t)
	id := f.add("s", sr.TypeAvro, `"int"`)
	f.do(func(w http.ResponseWriter, _ *http.Request) bool {
		f.recover()
		http.Error(w, `{"error_code":40403,"message":"Schema not found"}`, http.StatusNotFound)
		return true
	})
	testenv.Must(t, readNumber(t.Context(), f.client(Config{}), id))
}

func TestAHungRegistryIsAskedOnceAndItsLateAnswerIsKept(t *testing.T) {
	t.Parallel()
	f, release := newFakeRegistry(t), make(chan struct{})
	id := f.add("s", sr.TypeAvro, `"int"`)
	f.do(func(http.ResponseWriter, *http.Request) bool { <-release; return false })
	c := f.client(Config{Timeout: 20 * time.Millisecond})
	var callers sync.WaitGroup
	for range 50 {
		callers.Go(func() {
			wantError(t, readNumber(t.Context(), c, id), outbox.ErrUnavailable, "not answered within 20ms")
		})
	}
	callers.Wait()
	testenv.Eventually(t, "the outage is known", func() bool { return c.outage.current() != nil })
	close(release)
	testenv.Eventually(t, "the answer is kept", func() bool { return readNumber(t.Context(), c, id) == nil })
	if n := f.requests.Load(); n != 1 {
		t.Errorf("the registry got %d requests", n)
	}
}

func TestWhileTheRegistryIsDownOneCallerWaits(t *testing.T) {
	t.Parallel()
	f, release := newFakeRegistry(t), make(chan struct{})
	id := f.add("s", sr.TypeAvro, `"int"`)
	f.do(func(http.ResponseWriter, *http.Request) bool { <-release; return false })
	c, probe := f.client(Config{Timeout: time.Hour}), make(chan error)
	c.outage.note(unavailable(errors.New("it is down")))
	c.outage.nextTry = time.Time{}
	go func() { probe <- readNumber(t.Context(), c, id) }()
	testenv.Eventually(t, "the first caller's request", func() bool { return f.requests.Load() == 1 })

	// These would wait for an hour.
	wantError(t, readNumber(t.Context(), c, id), outbox.ErrUnavailable, "it is down")
	wantError(t, readNumber(t.Context(), c, id+1), outbox.ErrUnavailable, "it is down")
	_, err := c.Encode(t.Context(), avroEnvelope(`"int"`), 1)
	wantError(t, err, outbox.ErrUnavailable, "it is down")

	close(release)
	testenv.Must(t, testenv.Receive(t, "the first caller's result", probe))
	_, err = c.Encode(t.Context(), avroEnvelope(`"int"`), 1)
	wantError(t, err, nil, "does not have the schema")
}

func TestACallersDeadlineFailsNoOtherCaller(t *testing.T) {
	t.Parallel()
	f, release := newFakeRegistry(t), make(chan struct{})
	id, c := f.add("s", sr.TypeAvro, `"int"`), f.client(Config{})
	ctx, cancel := context.WithCancel(t.Context())
	f.do(func(http.ResponseWriter, *http.Request) bool { cancel(); <-release; return false })
	wantError(t, readNumber(ctx, c, id), outbox.ErrUnavailable, "canceled")
	close(release)
	testenv.Must(t, readNumber(t.Context(), c, id))
}

func TestOneForbiddenSchemaIsNoOutageForOthers(t *testing.T) {
	t.Parallel()
	f := newFakeRegistry(t)
	id, c := f.add("s", sr.TypeAvro, `"int"`), f.client(Config{})
	f.answer(http.StatusForbidden, "")
	wantError(t, readNumber(t.Context(), c, 99), outbox.ErrUnavailable, "403")
	f.recover()
	testenv.Must(t, readNumber(t.Context(), c, id))
}

func TestAFloodOfUnknownIDsSparesTheRegistryAndTheCache(t *testing.T) {
	t.Parallel()
	f := newFakeRegistry(t)
	live, c := f.add("s", sr.TypeAvro, `"int"`), f.client(Config{CacheSchemas: 1})
	testenv.Must(t, readNumber(t.Context(), c, live))
	began := time.Now()
	var callers sync.WaitGroup
	for i := range 2000 {
		callers.Go(func() { wantError(t, readNumber(t.Context(), c, 100+i%32), outbox.ErrUndecodable, "no schema") })
	}
	callers.Wait()
	// A slow machine only raises the allowance.
	if n, allowed := f.requests.Load()-1, 2*fetchSlots*int64(time.Since(began)/lagTime); n > allowed {
		t.Errorf("the registry got %d requests, and may get %d", n, allowed)
	}
	f.dropConnections()
	testenv.Must(t, readNumber(t.Context(), c, live))
}

func TestTheCacheIsBoundedInEntriesAndBytes(t *testing.T) {
	t.Parallel()
	f := newFakeRegistry(t)
	few, small := f.client(Config{CacheSchemas: 3}), f.client(Config{CacheBytes: 2500})
	live := f.add("live", sr.TypeAvro, `"int"`)
	for i := range 10 {
		id := f.add(fmt.Sprint(i), sr.TypeAvro, fmt.Sprintf(`{"type":"int","doc":"%01000d"}`, i))
		for _, c := range []*Client{few, small} {
			testenv.Must(t, errors.Join(readNumber(t.Context(), c, id), readNumber(t.Context(), c, live)))
		}
	}
	if a, b := few.writers.entries.Len(), small.writers.entries.Len(); a != 3 || b != 3 || small.writers.bytes > 2500 {
		t.Errorf("the caches have %d and %d schemas, the latter in %d bytes", a, b, small.writers.bytes)
	}
	if n := f.requests.Load(); n != 2*11 {
		t.Errorf("%d requests: the schema in use was evicted", n)
	}
}

func TestLoadedSchemasOutlastTheRegistry(t *testing.T) {
	t.Parallel()
	for _, strategy := range []Strategy{ByTopic, ByTopicAndRecord} {
		f := newFakeRegistry(t)
		want := publishAll(t, f.client(Config{AutoRegister: true, Subjects: strategy, TopicPrefix: "test."}))
		c := f.client(Config{Subjects: strategy, TopicPrefix: "test."})
		wantError(t, c.Load(t.Context(), "invoice"), nil, "no subject belongs to topic test.invoice")
		wantError(t, c.LoadSubjects(t.Context(), "nope"), nil, `no subject "nope"`)
		testenv.Must(t, c.Load(t.Context(), billing.TopicInvoices, billing.TopicRefunds, billing.TopicPayouts))
		f.dropConnections()
		for i, m := range publishAll(t, c) { // the recorder decodes them too
			if string(m.Key) != string(want[i].Key) || string(m.Payload) != string(want[i].Payload) {
				t.Errorf("%s is %q, and was %q", m.Type, m.Payload, want[i].Payload)
			}
		}
	}
}

func TestCredentialsAreSentAndATokenRotates(t *testing.T) {
	t.Parallel()
	f, seen := newFakeRegistry(t), make(chan string, 3)
	first, second := f.add("a", sr.TypeAvro, `"int"`), f.add("b", sr.TypeAvro, `"long"`)
	f.do(func(_ http.ResponseWriter, r *http.Request) bool {
		seen <- strings.TrimSpace(r.Header.Get("Authorization") + " " + r.Header.Get("Target-Sr-Cluster"))
		return false
	})
	var n atomic.Int64
	rotating := f.client(Config{Token: func(context.Context) (string, error) { return fmt.Sprint("t", n.Add(1)), nil }})
	basic := f.client(Config{Username: "u", Password: "p", Headers: map[string]string{"target-sr-cluster": "c"}})
	testenv.Must(t, errors.Join(readNumber(t.Context(), rotating, first), readNumber(t.Context(), rotating, second), readNumber(t.Context(), basic, first)))
	for _, want := range []string{"Bearer t1", "Bearer t2", "Basic dTpw c"} {
		if got := <-seen; got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	failing := f.client(Config{Token: func(context.Context) (string, error) { return "", errors.New("no vault") }})
	wantError(t, readNumber(t.Context(), failing, first), outbox.ErrUnavailable, "no vault")
}
