package inboxstore

import (
	"github.com/postroom/postroom/internal/store/history"
)

// A fence keeps transactions within one incarnation of the database. Nil lets all pass.
type fence struct {
	token string
	ended func()
}

// Enter makes the replica's transactions fail with [history.ErrChanged] once the database's incarnation is not token.
// They then call ended. Only the heartbeat and imports are exempt.
func (r *Replica) Enter(token string, ended func()) {
	r.fence.Store(&fence{token, ended})
	r.ForgetNumbers()
}

// arg returns the token as a statement's argument.
func (f *fence) arg() any {
	if f == nil {
		return nil
	}
	return f.token
}

// literal returns the token as part of a statement. It is the server's own UUID.
func (f *fence) literal() string {
	if f == nil {
		return "NULL"
	}
	return "'" + f.token + "'"
}

// check returns a statement without arguments that fails in another incarnation.
func (f *fence) check(s *Store) string {
	if f == nil {
		return ""
	}
	return s.sql(`SELECT postroom.history_check`) + "(" + f.literal() + ")"
}

// note passes err on, and tells the replica's owner if it means that the incarnation has ended.
func (f *fence) note(err error) error {
	if f == nil || err == nil || !history.Changed(err) {
		return err
	}
	f.ended()
	return history.ErrChanged
}
