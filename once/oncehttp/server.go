package oncehttp

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"database/sql"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"slices"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/internal/pg/pgtx"
	"github.com/postroom/postroom/internal/run/guard"
	"github.com/postroom/postroom/internal/run/task"
	"github.com/postroom/postroom/once"
	"github.com/postroom/postroom/retry"
)

// A Handler serves a request inside tx, which it must not commit or roll back. It may be run again
// after a deadlock or a serialization failure, so all its effects must go through tx.
//
// What it writes to w is held back, and its status decides:
//
//   - 2xx, 3xx: the writes commit, and the response is stored.
//   - 4xx: the writes are undone, and the response is stored.
//   - 401, 403, 408, 421, 425, 429, a 4xx with Retry-After, 5xx: the writes are undone, and the key stays free.
//
// An error or a panic also undoes the writes and leaves the key free. It is logged, and the
// client gets a 500 without its text, or a 503 if its verdict is retryable. Only http.ErrAbortHandler passes through.
type Handler = HandlerOf[*sqlx.Tx]

// HandlerOf is [Handler] for any driver. On a store from package pgxonce, Tx is pgx.Tx.
type HandlerOf[Tx any] func(w http.ResponseWriter, r *http.Request, tx Tx) error

// ServerConfig describes an endpoint to [Idempotent]. Name and Caller are required.
type ServerConfig struct {
	// Name scopes the keys, so it must never change. It and Owner are as in once.Spec.
	Name  string
	Owner string
	// Caller returns the id of the authenticated account, so that nobody gets another's response.
	// The id is stored and logged, so it must not be the credential. "" is answered with 401.
	// A replay does not run the handler: check permissions before this middleware.
	Caller func(*http.Request) string
	// Retention is how long a key is kept. After that the same key runs again. Zero means 30 days.
	Retention time.Duration
	// Wait is how long a request waits for another with its key, before it gets 409. Zero means not at all.
	Wait time.Duration
	// Timeout bounds the transaction, and ends the request's context. Zero means 30s.
	Timeout time.Duration
	// Isolation is the transaction's. Zero means READ COMMITTED.
	Isolation sql.IsolationLevel
	// Fingerprint, if set, returns the bytes that must be equal for two requests to count as the same,
	// besides their method, path and query. Nil means the body. If outer middleware has parsed the body as
	// a form, body is that form's values, encoded, and then a line with the digest of each file.
	Fingerprint func(r *http.Request, body []byte) []byte
	// Propagate names the request's headers that travel on, as with outbox.WithHeader. Its Correlation-Id or
	// X-Correlation-Id always does. The client chooses their values; those of the request's context win.
	Propagate []string
	// QuietConflicts answers a key reused for another request with 422, without listing it for a person.
	QuietConflicts bool
	// MaxBodyBytes bounds the request's body; a larger one is answered with 413. Zero means 1 MiB.
	MaxBodyBytes int64
	// MaxResponseBytes bounds the response's body; a larger one undoes the writes, and is answered
	// with 500. Zero means 1 MiB, and the most is 8 MiB.
	MaxResponseBytes int
	// Logger is told of each failure. Nil means slog.Default().
	Logger *slog.Logger
}

type server[Tx any] struct {
	cfg    ServerConfig
	local  *once.LocalOf[Tx, string, response]
	handle HandlerOf[Tx]
}

// Idempotent returns a handler that runs h once for each caller and Idempotency-Key, and answers
// repeats with the stored response and Idempotent-Replayed: true. It answers a missing or malformed key
// with 400, a key that is still running with 409, and a key reused for another request with 422.
//
// Call it before store.Run, which purges the expired keys.
func Idempotent[Tx any](store *once.Store, cfg ServerConfig, h HandlerOf[Tx]) (http.Handler, error) {
	switch {
	case store == nil || h == nil:
		return nil, errors.New("oncehttp: Idempotent needs a store and a handler")
	case cfg.Caller == nil:
		return nil, errors.New("oncehttp: Caller is nil, so one client could get another's response; return the authenticated account's id, or a constant if there is only one")
	case cfg.Timeout < 0:
		return nil, fmt.Errorf("oncehttp: Timeout is %v; use a positive duration, or 0 for the default", cfg.Timeout)
	case cfg.MaxBodyBytes < 0:
		return nil, fmt.Errorf("oncehttp: MaxBodyBytes is %d; use a positive size, or 0 for the default", cfg.MaxBodyBytes)
	case cfg.MaxResponseBytes < 0 || cfg.MaxResponseBytes > 8<<20:
		return nil, fmt.Errorf("oncehttp: MaxResponseBytes is %d; use up to 8 MiB, or 0 for the default", cfg.MaxResponseBytes)
	}
	if err := task.CheckPropagated(cfg.Propagate...); err != nil {
		return nil, fmt.Errorf("oncehttp: Propagate: %w", err)
	}
	cfg.Propagate = slices.Clone(cfg.Propagate)
	cfg.Timeout = cmp.Or(cfg.Timeout, 30*time.Second)
	cfg.MaxBodyBytes = cmp.Or(cfg.MaxBodyBytes, 1<<20)
	cfg.MaxResponseBytes = cmp.Or(cfg.MaxResponseBytes, 1<<20)
	cfg.Logger = cmp.Or(cfg.Logger, slog.Default()).With("operation", cfg.Name)
	if cfg.Wait >= cfg.Timeout {
		return nil, fmt.Errorf("oncehttp: Wait %v is not below Timeout %v; lower the one or raise the other", cfg.Wait, cfg.Timeout)
	}
	local, err := once.DeclareLocalOn[Tx, string, response](store, once.LocalSpec[string]{
		Name: cfg.Name, Owner: cfg.Owner, Retention: cfg.Retention, Wait: cfg.Wait,
		Isolation: cfg.Isolation, QuietConflicts: cfg.QuietConflicts,
	})
	if err != nil {
		return nil, fmt.Errorf("oncehttp: %w", err)
	}
	return &server[Tx]{cfg, local, h}, nil
}

func (s *server[Tx]) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var req request
	ctx, refusal := withBaggage(r, s.cfg.Propagate)
	if refusal == nil {
		refusal = s.read(w, r, &req)
	}
	if refusal != nil {
		if refusal.cause != nil {
			s.cfg.Logger.ErrorContext(r.Context(), "request failed", "key", req.key, "code", refusal.Code, "error", refusal.cause)
		}
		refusal.write(w)
		return
	}
	out := s.transact(ctx, r, req)
	if out.aborted {
		panic(http.ErrAbortHandler)
	}
	if out.replayed {
		w.Header().Set(replayedHeader, "true")
	}
	if out.err == nil {
		out.resp.write(w)
		return
	}
	refusal = out.problem()
	if refusal.Status >= http.StatusInternalServerError && r.Context().Err() == nil {
		s.cfg.Logger.ErrorContext(r.Context(), "request failed", "key", req.key, "code", refusal.Code, "error", out.err)
	}
	switch refusal.Code {
	case "key_in_progress", "unavailable":
		seconds := (retry.Classify(out.err).After-1)/time.Second + 1
		w.Header().Set("Retry-After", fmt.Sprint(int64(seconds)))
	case "response_erased":
		w.Header().Set(replayedHeader, "true")
	}
	refusal.write(w)
}

// A request is what is known before the transaction begins.
type request struct {
	key         once.Key
	body        []byte
	fingerprint string
}

func failed() *problem {
	return refuse(http.StatusInternalServerError, "failed", "The request failed and was undone. It may be sent again with the same key.")
}

// read fills in req as far as it gets.
func (s *server[Tx]) read(w http.ResponseWriter, r *http.Request, req *request) (refusal *problem) {
	if req.key, refusal = s.key(r); refusal != nil {
		return refusal
	}
	req.body, refusal = readBody(w, r, s.cfg.MaxBodyBytes)
	content := req.body
	if refusal == nil && len(content) == 0 || refusal != nil && errors.Is(refusal.cause, errConsumed) {
		// The handler finds a parsed form in its request, so the form is what must be the same.
		form, err := parsedForm(r)
		if err != nil {
			return failed().because(err)
		}
		if form != nil {
			content, refusal = form, nil
		}
	}
	if refusal != nil {
		return refusal
	}
	if s.cfg.Fingerprint != nil {
		if err := guard.Call("Fingerprint", func() error {
			content = s.cfg.Fingerprint(r, content)
			return nil
		}); err != nil {
			return failed().because(err)
		}
	}
	req.fingerprint = fingerprint(r, content)
	return nil
}

func (s *server[Tx]) key(r *http.Request) (once.Key, *problem) {
	var caller string
	if err := guard.Call("Caller", func() error {
		caller = s.cfg.Caller(r)
		return nil
	}); err != nil {
		return "", failed().because(err)
	}
	values := r.Header.Values(keyHeader)
	switch {
	case caller == "":
		return "", refuse(http.StatusUnauthorized, "caller_unknown", "The request is not authenticated.")
	case len(values) == 0:
		return "", refuse(http.StatusBadRequest, "key_missing", "This request needs an Idempotency-Key header, the same each time it is sent.")
	case len(values) > 1:
		return "", refuse(http.StatusBadRequest, "key_invalid", "There is more than one Idempotency-Key header.")
	}
	key, err := parseKey(values[0])
	if err != nil {
		return "", refuse(http.StatusBadRequest, "key_invalid", "The Idempotency-Key "+err.Error()+".")
	}
	// A readable key has a colon and a digest has none, so the two cannot collide.
	scoped := once.NewKey(caller, key)
	if len(scoped) > maxKey {
		sum := sha256.Sum256([]byte(scoped))
		scoped = once.Key(hex.EncodeToString(sum[:]))
	}
	return scoped, nil
}

func fingerprint(r *http.Request, content []byte) string {
	sum := sha256.New()
	fmt.Fprintf(sum, "%q %q ", r.Method, r.URL.RequestURI())
	sum.Write(content)
	return hex.EncodeToString(sum.Sum(nil))
}

// An outcome is how a request's transaction ended.
type outcome struct {
	resp     response
	replayed bool
	err      error
	// began is whether the handler was run, and handled whether it finished, so that a commit may have followed.
	began, handled bool
	// foreign is whether the handler returned the stored failure of some other key.
	foreign bool
	// aborted is whether the handler asked for the connection to be cut.
	aborted bool
}

var (
	errNotFinal = errors.New("the response is not to be stored")
	// The server runs a transaction again only if it lost to another. Anything else is the client's to repeat.
	contention = retry.Config{Policy: retry.Policy{MaxAttempts: 5, MaxElapsed: time.Hour}}
)

func (s *server[Tx]) transact(ctx context.Context, r *http.Request, req request) (out outcome) {
	ctx, cancel := context.WithTimeout(ctx, s.cfg.Timeout)
	defer cancel()
	err := retry.Do(ctx, contention, func(ctx context.Context) error {
		out = outcome{}
		var stored response
		stored, out.replayed, out.err = s.local.Do(ctx, req.key, req.fingerprint, func(ctx context.Context, tx Tx) (_ response, err error) {
			out.began = true
			out.resp, err = s.run(ctx, tx, r, req.body)
			failure, ok := errors.AsType[*guard.Failure](err)
			out.aborted = ok && failure.Value == http.ErrAbortHandler //nolint:errorlint // as net/http compares it
			out.handled = err == nil
			_, out.foreign = errors.AsType[*once.FailedError](err)
			return out.resp.storable(), err
		})
		switch {
		case out.replayed:
			out.resp = stored
		case errors.Is(out.err, errNotFinal):
			out.err = nil
		case retry.SQL(out.err).Class == retry.ClassContention:
			out.handled = false // it was rolled back
			return out.err
		}
		return nil
	})
	out.err = cmp.Or(out.err, err)
	return out
}

// The savepoint lets a refusal be stored without its writes, even after a statement has failed.
const (
	savepointSQL = `SAVEPOINT postroom_request`
	undoSQL      = `ROLLBACK TO SAVEPOINT postroom_request`
)

func (s *server[Tx]) run(ctx context.Context, tx Tx, r *http.Request, body []byte) (response, error) {
	own := any(tx).(pgtx.Execer) // as every lent transaction is
	if _, err := own.ExecContext(ctx, savepointSQL); err != nil {
		return response{}, err
	}
	r = r.Clone(ctx)
	r.Body, r.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
	outers := r.MultipartForm != nil
	defer func() {
		if r.MultipartForm != nil && !outers { // net/http does this only for the request that it made
			_ = r.MultipartForm.RemoveAll()
		}
	}()
	rec := &recorder{header: http.Header{}, limit: s.cfg.MaxResponseBytes}
	err := guard.Call("the handler", func() error { return s.handle(rec, r, tx) })
	rec.WriteHeader(http.StatusOK)
	switch {
	case err != nil || rec.err != nil:
		return response{}, cmp.Or(err, rec.err)
	case !rec.resp.final():
		return rec.resp, errNotFinal
	case rec.resp.Status >= http.StatusBadRequest:
		_, err = own.ExecContext(ctx, undoSQL)
	}
	return rec.resp, err
}

func (out outcome) problem() *problem {
	_, rejected := errors.AsType[*once.FailedError](out.err)
	_, unresolved := errors.AsType[*once.UnresolvedError](out.err)
	class := retry.Classify(out.err).Class
	switch {
	case out.handled, unresolved && !out.began && !errors.Is(out.err, once.ErrInProgress):
		return refuse(http.StatusInternalServerError, "outcome_unknown", "The request may or may not have been carried out. Send it again with the same key.")
	case rejected && !out.foreign:
		return refuse(http.StatusUnprocessableEntity, "rejected", "The request was refused, and nothing was done.")
	case out.began && class != retry.ClassRetryable && class != retry.ClassContention && class != retry.ClassOutage:
		// This comes before once's errors, which from the handler are about some other key.
		return failed()
	case out.began:
	case errors.Is(out.err, once.ErrInProgress):
		return refuse(http.StatusConflict, "key_in_progress", "A request with this Idempotency-Key is still running. Send it again later.")
	case errors.Is(out.err, once.ErrConflict):
		return refuse(http.StatusUnprocessableEntity, "key_reused", "This Idempotency-Key was used for another request. Use a new key for a new request.")
	case errors.Is(out.err, once.ErrErased):
		// Not a 4xx, which a client would take to mean that nothing happened.
		return refuse(http.StatusInternalServerError, "response_erased", "The request was handled earlier, and its response has been erased.")
	}
	return refuse(http.StatusServiceUnavailable, "unavailable", "The request cannot be handled now. Send it again with the same key.")
}
