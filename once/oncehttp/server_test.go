package oncehttp_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/internal/testing/netfault"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/once"
	"github.com/postroom/postroom/once/oncehttp"
	"github.com/postroom/postroom/outbox"
	"github.com/postroom/postroom/retry"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// A shop's endpoint writes a row and a message for each order, and then lets the test answer.
type shop struct {
	http.Handler
	t     *testing.T
	db    *testenv.Database
	store *once.Store
	runs  atomic.Int64
}

func created(w http.ResponseWriter, _ *http.Request, _ *sqlx.Tx) error {
	w.WriteHeader(http.StatusCreated)
	_, err := io.WriteString(w, testenv.Name("order"))
	return err
}

func newShop(t *testing.T, db *testenv.Database, cfg oncehttp.ServerConfig, answer oncehttp.Handler) *shop {
	t.Helper()
	db.Do(`CREATE TABLE postroom.orders (body bytea)`)
	box, err := outbox.New(outbox.Config{Schema: db.Schema})
	testenv.Must(t, err)
	s := &shop{t: t, db: db}
	s.store, err = once.NewOn(db.Pool(), db.Pool(), once.Config{Schema: db.Schema, Logger: testenv.Logger(t), PurgeInterval: 10 * time.Millisecond})
	testenv.Must(t, err)
	cfg.Name, cfg.Logger = "checkout", testenv.Logger(t)
	cfg.Caller = func(r *http.Request) string { return r.Header.Get("Account") }
	s.Handler, err = oncehttp.Idempotent(s.store, cfg, func(w http.ResponseWriter, r *http.Request, tx *sqlx.Tx) error {
		s.runs.Add(1)
		body, err := io.ReadAll(r.Body)
		if err == nil {
			_, err = tx.ExecContext(r.Context(), db.SQL(`INSERT INTO postroom.orders VALUES ($1)`), body)
		}
		if err == nil {
			err = box.Enqueue(r.Context(), tx, outbox.Message{Topic: "orders", Payload: body})
		}
		if err != nil {
			return err
		}
		return answer(w, r, tx)
	})
	testenv.Must(t, err)
	return s
}

func order(account, key, body string) *http.Request {
	r := httptest.NewRequest(http.MethodPost, "/orders", strings.NewReader(body))
	r.Header.Set("Account", account)
	r.Header.Set("Idempotency-Key", key)
	return r
}

func serve(h http.Handler, r *http.Request) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, r)
	return w
}

func (s *shop) post(key string) *httptest.ResponseRecorder {
	return serve(s, order("one", key, "cart"))
}

func (s *shop) expect(orders, keys int) {
	s.t.Helper()
	count := func(table string) int { return s.db.Int(`SELECT count(*) FROM postroom.` + table) }
	if o, m, k := count("orders"), count("outbox"), count("operation"); o != orders || m != orders || k != keys {
		s.t.Errorf("%d orders, %d messages and %d keys; want %d, %d and %d", o, m, k, orders, orders, keys)
	}
}

func expectAnswer(t *testing.T, w *httptest.ResponseRecorder, status int, replayed bool) {
	t.Helper()
	if got := w.Header().Get("Idempotent-Replayed") == "true"; w.Code != status || got != replayed {
		t.Errorf("got %d, replayed %v; want %d, %v: %.200s", w.Code, got, status, replayed, w.Body)
	}
}

func expectProblem(t *testing.T, w *httptest.ResponseRecorder, status int, code string) {
	t.Helper()
	var p struct {
		Status       int
		Code, Detail string
	}
	err := json.Unmarshal(w.Body.Bytes(), &p)
	if err != nil || w.Code != status || p.Status != status || p.Code != code || p.Detail == "" || w.Header().Get("Content-Type") != "application/problem+json" {
		t.Errorf("got %d %.200s; want %d %s", w.Code, w.Body, status, code)
	}
}

func TestEffectOnce_RepeatGetsTheSameBytes(t *testing.T) {
	t.Parallel()
	s := newShop(t, testenv.DB(t), oncehttp.ServerConfig{}, func(w http.ResponseWriter, r *http.Request, tx *sqlx.Tx) error {
		w.Header()["Link"] = []string{"<a>", "<\xff>"}
		w.Header().Set("Set-Cookie", "session=secret")
		w.WriteHeader(http.StatusEarlyHints)
		err := created(w, r, tx)
		w.Header().Set("Too-Late", "yes")
		_, _ = w.Write([]byte{0, 0xff})
		return err
	})
	first, again := s.post(`k 1`), s.post(`"k 1"`)
	expectAnswer(t, first, 201, false)
	expectAnswer(t, again, 201, true)
	if !bytes.Equal(first.Body.Bytes(), again.Body.Bytes()) || strings.Join(again.Header()["Link"], "") != "<a><\xff>" || again.Header().Get("Too-Late") != "" {
		t.Errorf("first %q; replay %q %q", first.Body, again.Body, again.Header())
	}
	if first.Header().Get("Set-Cookie") == "" || again.Header().Get("Set-Cookie") != "" {
		t.Error("the cookie belongs in the first response, and only there")
	}
	s.expect(1, 1)
}

func TestEffectOnce_SimultaneousRequests(t *testing.T) {
	t.Parallel()
	s := newShop(t, testenv.DB(t), oncehttp.ServerConfig{Wait: testenv.Patience, Timeout: 2 * testenv.Patience}, created)
	var answers [8]*httptest.ResponseRecorder
	var wg sync.WaitGroup
	for i := range answers {
		wg.Go(func() { answers[i] = s.post("k") })
	}
	wg.Wait()
	for _, w := range answers {
		if w.Code != 201 || w.Body.String() != answers[0].Body.String() {
			t.Errorf("got %d %s, and %s", w.Code, w.Body, answers[0].Body)
		}
	}
	s.expect(1, 1)
}

func TestEffectOnce_KeyStillRunning(t *testing.T) {
	t.Parallel()
	entered, release, first := make(chan bool), make(chan bool), make(chan *httptest.ResponseRecorder)
	s := newShop(t, testenv.DB(t), oncehttp.ServerConfig{}, func(w http.ResponseWriter, r *http.Request, tx *sqlx.Tx) error {
		close(entered)
		<-release
		return created(w, r, tx)
	})
	go func() { first <- s.post("k") }()
	testenv.Receive(t, "the handler", entered)
	second := s.post("k")
	close(release)
	expectProblem(t, second, 409, "key_in_progress")
	if got := second.Header().Get("Retry-After"); got != "1" {
		t.Errorf("Retry-After is %q", got)
	}
	expectAnswer(t, testenv.Receive(t, "the first answer", first), 201, false)
	s.expect(1, 1)
}

func TestEffectOnce_KeyReusedForAnotherRequest(t *testing.T) {
	t.Parallel()
	for quiet, listed := range map[bool]int{false: 3, true: 0} {
		s := newShop(t, testenv.DB(t), oncehttp.ServerConfig{QuietConflicts: quiet}, created)
		s.post("k")
		method, query := order("one", "k", "cart"), order("one", "k", "cart")
		method.Method, query.URL.RawQuery = http.MethodPut, "gift=1"
		for _, r := range []*http.Request{order("one", "k", "another cart"), method, query} {
			expectProblem(t, serve(s, r), 422, "key_reused")
		}
		expectAnswer(t, s.post("k"), 201, true)
		s.expect(1, 1)
		if got := s.db.Int(`SELECT count(*) FROM postroom.operation_conflict`); got != listed {
			t.Errorf("quiet %v: %d listed for a person", quiet, got)
		}
	}
}

func TestIdempotent_OwnFingerprint(t *testing.T) {
	t.Parallel()
	s := newShop(t, testenv.DB(t), oncehttp.ServerConfig{Fingerprint: func(_ *http.Request, body []byte) []byte { return bytes.TrimSpace(body) }}, created)
	s.post("k")
	expectAnswer(t, serve(s, order("one", "k", " cart\n")), 201, true)
	s.expect(1, 1)
}

func TestIdempotent_NobodyGetsAnothersResponse(t *testing.T) {
	t.Parallel()
	s := newShop(t, testenv.DB(t), oncehttp.ServerConfig{}, created)
	long := strings.Repeat(":", 254)
	pairs := [][2]string{{"one", "k"}, {"two", "k"}, {"a:b", "c"}, {"a", "b:c"}, {"a", "b%3Ac"}, {"\xff\x00", "k"}, {"one", long + "1"}, {"one", long + "2"}, {"two", long + "1"}}
	for _, replayed := range []bool{false, true} {
		for _, p := range pairs {
			expectAnswer(t, serve(s, order(p[0], p[1], "cart")), 201, replayed)
		}
	}
	s.expect(len(pairs), len(pairs))
}

func TestIdempotent_BadRequestsDoNothing(t *testing.T) {
	t.Parallel()
	s := newShop(t, testenv.DB(t), oncehttp.ServerConfig{MaxBodyBytes: 4}, created)
	missing, twice, chunked, cut := order("one", "", ""), order("one", "a", ""), order("one", "k", "carts"), order("one", "k", "")
	missing.Header.Del("Idempotency-Key")
	twice.Header.Add("Idempotency-Key", "b")
	chunked.ContentLength = -1
	cut.Body = io.NopCloser(iotest.ErrReader(io.ErrUnexpectedEOF))
	expectProblem(t, serve(s, missing), 400, "key_missing")
	expectProblem(t, serve(s, twice), 400, "key_invalid")
	expectProblem(t, s.post(""), 400, "key_invalid")
	expectProblem(t, s.post(strings.Repeat("k", 256)), 400, "key_invalid")
	expectProblem(t, serve(s, order("", "k", "")), 401, "caller_unknown")
	expectProblem(t, serve(s, order("one", "k", "carts")), 413, "body_too_large")
	expectProblem(t, serve(s, chunked), 413, "body_too_large")
	expectProblem(t, serve(s, cut), 408, "body_incomplete")
	s.expect(0, 0)
	expectAnswer(t, s.post("k"), 201, false)
}

func TestEffectOnce_WhatEachAnswerKeeps(t *testing.T) {
	t.Parallel()
	status := func(code int, header ...string) oncehttp.Handler {
		return func(w http.ResponseWriter, _ *http.Request, _ *sqlx.Tx) error {
			for _, name := range header {
				w.Header().Set(name, "1")
			}
			w.WriteHeader(code)
			return nil
		}
	}
	fail := func(err error) oncehttp.Handler {
		return func(w http.ResponseWriter, r *http.Request, tx *sqlx.Tx) error {
			_ = created(w, r, tx)
			return err
		}
	}
	afterBadSQL := func(code int) oncehttp.Handler {
		return func(w http.ResponseWriter, r *http.Request, tx *sqlx.Tx) error {
			_, _ = tx.ExecContext(r.Context(), `SELECT 1/0`)
			return status(code)(w, r, tx)
		}
	}
	secret := errors.New("card 4242")
	var answer oncehttp.Handler
	s := newShop(t, testenv.DB(t), oncehttp.ServerConfig{MaxResponseBytes: 100}, func(w http.ResponseWriter, r *http.Request, tx *sqlx.Tx) error { return answer(w, r, tx) })
	orders, keys := 0, 0
	for name, c := range map[string]struct {
		answer oncehttp.Handler
		status int
		stored bool
	}{
		"nothing written":        {func(http.ResponseWriter, *http.Request, *sqlx.Tx) error { return nil }, 200, true},
		"see other":              {status(303), 303, true},
		"declined":               {status(402), 402, true},
		"refusal after bad SQL":  {afterBadSQL(409), 409, true},
		"rejected":               {fail(once.Rejected(secret)), 422, true},
		"success after bad SQL":  {afterBadSQL(200), 500, false},
		"forbidden":              {status(403), 403, false},
		"rate limit":             {status(429), 429, false},
		"locked for now":         {status(423, "Retry-After"), 423, false},
		"bad gateway":            {status(502), 502, false},
		"no such status":         {status(42), 500, false},
		"error":                  {fail(secret), 500, false},
		"retryable error":        {fail(retry.After(secret, time.Minute)), 503, false},
		"another key's conflict": {fail(once.ErrConflict), 500, false},
		"another key's failure":  {fail(&once.FailedError{}), 500, false},
		"response too large": {func(w http.ResponseWriter, _ *http.Request, _ *sqlx.Tx) error {
			_, _ = w.Write(make([]byte, 101))
			return nil
		}, 500, false},
	} {
		t.Log(name)
		answer = c.answer
		w := s.post(name)
		expectAnswer(t, w, c.status, false)
		if strings.Contains(w.Body.String(), "4242") {
			t.Errorf("the error's text was sent: %s", w.Body)
		}
		if c.stored {
			keys++
		}
		if c.status < 400 {
			orders++
		}
		s.expect(orders, keys)
		if answer = created; c.stored {
			expectAnswer(t, s.post(name), c.status, true)
		} else {
			expectAnswer(t, s.post(name), 201, false)
			orders, keys = orders+1, keys+1
		}
		s.expect(orders, keys)
	}
}

func TestEffectOnce_PanicFreesTheKey(t *testing.T) {
	t.Parallel()
	var broken sync.Once
	s := newShop(t, testenv.DB(t), oncehttp.ServerConfig{}, func(w http.ResponseWriter, r *http.Request, tx *sqlx.Tx) error {
		broken.Do(func() { panic(http.ErrAbortHandler) })
		return created(w, r, tx)
	})
	func() {
		defer func() {
			if recover() == nil {
				t.Error("the panic was swallowed")
			}
		}()
		s.post("k")
	}()
	s.expect(0, 0)
	expectAnswer(t, s.post("k"), 201, false)
	s.expect(1, 1)
}

func TestEffectOnce_HandlerCommitsByItself(t *testing.T) {
	t.Parallel()
	s := newShop(t, testenv.DB(t), oncehttp.ServerConfig{}, func(_ http.ResponseWriter, _ *http.Request, tx *sqlx.Tx) error { return tx.Commit() })
	if testenv.OnPgx() { // where that commit does not go through
		expectProblem(t, s.post("k"), 500, "failed")
		s.expect(0, 0)
		return
	}
	expectProblem(t, s.post("k"), 500, "outcome_unknown")
	expectProblem(t, s.post("k"), 500, "outcome_unknown")
	s.expect(1, 1)
}

func TestEffectOnce_DeadlockIsRetriedInPlace(t *testing.T) {
	t.Parallel()
	losses := 2
	s := newShop(t, testenv.DB(t), oncehttp.ServerConfig{}, func(w http.ResponseWriter, r *http.Request, tx *sqlx.Tx) error {
		if losses--; losses < 0 {
			return created(w, r, tx)
		}
		_, _ = io.WriteString(w, "lost")
		_, err := tx.ExecContext(r.Context(), `DO $$ BEGIN RAISE deadlock_detected; END $$`)
		return err
	})
	expectAnswer(t, s.post("k"), 201, false)
	if body := testenv.One[string](s.db, `SELECT body FROM postroom.orders`); body != "cart" {
		t.Errorf("the last run read the body %q", body)
	}
	losses = 100
	expectProblem(t, s.post("unlucky"), 503, "unavailable")
	s.expect(1, 1)
}

func TestEffectOnce_DatabaseLostAtCommit(t *testing.T) {
	t.Parallel()
	for action, committed := range map[netfault.Action]bool{netfault.Reset: false, netfault.ResetAfter: true} {
		db, proxy := testenv.DB(t).Proxied()
		var armed atomic.Bool
		proxy.SetRule(func(request []byte) netfault.Action {
			if bytes.Contains(request, []byte("COMMIT\x00")) && armed.Swap(false) {
				return action
			}
			return netfault.Pass
		})
		var arm sync.Once
		s := newShop(t, db, oncehttp.ServerConfig{Wait: testenv.Patience, Timeout: 2 * testenv.Patience}, func(w http.ResponseWriter, r *http.Request, tx *sqlx.Tx) error {
			arm.Do(func() { armed.Store(true) })
			return created(w, r, tx)
		})
		expectProblem(t, s.post("k"), 500, "outcome_unknown")
		expectAnswer(t, s.post("k"), 201, committed)
		s.expect(1, 1)

		proxy.Down()
		expectProblem(t, s.post("later"), 503, "unavailable")
		proxy.Up()
	}
}

func TestEffectOnce_TransportRecoversALostResponse(t *testing.T) {
	t.Parallel()
	s := newShop(t, testenv.DB(t), oncehttp.ServerConfig{}, created)
	var lose sync.Once
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.Header.Set("Account", "one")
		lose.Do(func() {
			serve(s, r)
			panic(http.ErrAbortHandler)
		})
		s.ServeHTTP(w, r)
	}))
	defer server.Close()
	client := newClient(t, oncehttp.TransportConfig{Base: server.Client().Transport, Deduplicates: true, QuoteKey: true})
	if status, err := send(oncehttp.WithKey(t.Context(), `say "hi"`), client, "POST", server.URL, "cart"); status != 201 || s.runs.Load() != 1 {
		t.Errorf("got %d, %v after %d runs", status, err, s.runs.Load())
	}
	s.expect(1, 1)
}

func TestIdempotent_ExpiredKeyRunsAgain(t *testing.T) {
	t.Parallel()
	s := newShop(t, testenv.DB(t), oncehttp.ServerConfig{Retention: time.Millisecond}, created)
	s.post("k")
	stop := testenv.Go(t, s.store.Run)
	testenv.Eventually(t, "the purge", func() bool { return s.db.Int(`SELECT count(*) FROM postroom.operation`) == 0 })
	stop()
	expectAnswer(t, s.post("k"), 201, false)
	s.expect(2, 1)
}

func TestIdempotent_RefusesAFaultyConfig(t *testing.T) {
	t.Parallel()
	store, err := once.New(testenv.DB(t).DB, once.Config{})
	testenv.Must(t, err)
	anyone := func(*http.Request) string { return "all" }
	for want, cfg := range map[string]oncehttp.ServerConfig{
		"Caller":           {Name: "a"},
		"declare":          {Caller: anyone},
		"Timeout":          {Name: "a", Caller: anyone, Timeout: -1},
		"Wait":             {Name: "a", Caller: anyone, Wait: time.Hour},
		"MaxBodyBytes":     {Name: "a", Caller: anyone, MaxBodyBytes: -1},
		"MaxResponseBytes": {Name: "a", Caller: anyone, MaxResponseBytes: 1 << 30},
	} {
		if _, err := oncehttp.Idempotent(store, cfg, created); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want an error naming %s", err, want)
		}
	}
}
