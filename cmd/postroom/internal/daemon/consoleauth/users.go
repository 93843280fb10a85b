// Package consoleauth holds the two kinds of authentication that the console's command offers.
package consoleauth

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"time"

	"golang.org/x/crypto/bcrypt"

	"github.com/postroom/postroom/console"
	"github.com/postroom/postroom/internal/wire/text"
	"github.com/postroom/postroom/internal/wire/textfile"
)

const (
	maxFile     = 1 << 20
	maxName     = 200
	maxPassword = 72 // bcrypt reads no further
	// checkWait is how long a login waits for the others before it is told to come back.
	checkWait = 5 * time.Second
)

type account struct {
	user console.User
	hash string
}

// A usersFile is read for each request, so that removing a line locks its user out at once.
type usersFile struct {
	path    string
	log     *slog.Logger
	key     []byte
	hashing chan struct{} // one password is hashed at a time, so that guessing takes one core at most

	mu       sync.Mutex
	source   string
	accounts map[string]account
	proven   map[string][]byte // by name, a MAC of the hash and the password that last matched it
}

// UsersFile returns HTTP basic authentication against the file at path. See [Line] for its format.
func UsersFile(path string, log *slog.Logger) (console.Auth, error) {
	f := &usersFile{path: path, log: log, key: []byte(rand.Text()), hashing: make(chan struct{}, 1)}
	if _, err := f.load(); err != nil {
		return nil, err
	}
	return f.authenticate, nil
}

func (f *usersFile) load() (map[string]account, error) {
	data, err := textfile.Read(f.path, maxFile)
	if err != nil {
		return nil, fmt.Errorf("read the users file: %w", err)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.accounts == nil || f.source != string(data) {
		accounts, err := parseUsers(string(data))
		if err != nil {
			return nil, fmt.Errorf("users file %s: %w", f.path, err)
		}
		f.source, f.accounts, f.proven = string(data), accounts, map[string][]byte{}
	}
	return f.accounts, nil
}

func (f *usersFile) authenticate(w http.ResponseWriter, r *http.Request) (console.User, bool) {
	accounts, err := f.load()
	if err != nil {
		f.log.Error("nobody can sign in to the console until the users file is fixed", "error", err)
		http.Error(w, "The console cannot read its users file. Its log says why.", http.StatusServiceUnavailable)
		return console.User{}, false
	}
	if name, password, given := r.BasicAuth(); given {
		ok, err := f.check(r, accounts, name, password)
		if err != nil {
			w.Header().Set("Retry-After", "5")
			http.Error(w, "Too many people are signing in. Try again.", http.StatusTooManyRequests)
			return console.User{}, false
		}
		if ok {
			return accounts[name].user, true
		}
		f.log.Warn("console: wrong name or password", "from", r.RemoteAddr) // the name may be a mistyped password
	}
	w.Header().Set("WWW-Authenticate", `Basic realm="Postroom", charset="UTF-8"`)
	return console.User{}, false
}

var errBusy = errors.New("too many passwords to check")

func (f *usersFile) check(r *http.Request, accounts map[string]account, name, password string) (bool, error) {
	acct, known := accounts[name]
	if !known {
		for _, acct = range accounts { // as much work as for a real name, which time would otherwise give away
			break
		}
	}
	mac := hmac.New(sha256.New, f.key)
	mac.Write([]byte(acct.hash + password))
	proof := mac.Sum(nil)
	f.mu.Lock()
	proven := hmac.Equal(f.proven[name], proof)
	f.mu.Unlock()
	if proven {
		return known, nil
	}
	select {
	case f.hashing <- struct{}{}:
		defer func() { <-f.hashing }()
	case <-time.After(checkWait):
		return false, errBusy
	case <-r.Context().Done():
		return false, errBusy
	}
	matches := bcrypt.CompareHashAndPassword([]byte(acct.hash), []byte(password)) == nil
	if !matches || !known || len(password) > maxPassword {
		return false, nil
	}
	f.mu.Lock()
	f.proven[name] = proof
	f.mu.Unlock()
	return true, nil
}

// parseUsers quotes nothing of a bad line, which may hold a password.
func parseUsers(source string) (map[string]account, error) {
	accounts := map[string]account{}
	for i, line := range strings.Split(source, "\n") {
		if line = strings.TrimSpace(line); line == "" || line[0] == '#' {
			continue
		}
		name, rest, _ := strings.Cut(line, ":")
		hash, options, _ := strings.Cut(rest, ":")
		if _, err := bcrypt.Cost([]byte(hash)); err != nil || !validName(name) {
			return nil, fmt.Errorf("line %d is not name:bcrypt-hash:role; make one with 'postroom console user NAME'", i+1)
		}
		if _, twice := accounts[name]; twice {
			return nil, fmt.Errorf("line %d names a user for the second time; remove one of the two", i+1)
		}
		user := console.User{Name: name}
		role, hide, _ := strings.Cut(options, ":")
		if role != "" && role != "viewer" && role != "operator" || hide != "" && hide != "hide-payloads" {
			return nil, fmt.Errorf("line %d: the role is viewer or operator, and only :hide-payloads may follow it", i+1)
		}
		if role == "operator" {
			user.Role = console.Operator
		}
		user.HidePayloads = hide != ""
		accounts[name] = account{user, hash}
	}
	if len(accounts) == 0 {
		return nil, errors.New("it has no users; make a line with 'postroom console user NAME'")
	}
	return accounts, nil
}

func validName(name string) bool {
	return name != "" && len(name) <= maxName && name == strings.TrimSpace(name) && text.Printable(name) == name
}

// Line returns a line of a users file: name:bcrypt-hash:role, and :hide-payloads if that is set.
// A line from "htpasswd -B", which has no role, is a viewer.
func Line(user console.User, password string) (string, error) {
	if !validName(user.Name) || user.Name[0] == '#' || strings.Contains(user.Name, ":") {
		return "", fmt.Errorf("a user's name is 1 to %d bytes of printable text, with no colon and no # in front", maxName)
	}
	if password == "" || len(password) > maxPassword {
		return "", fmt.Errorf("a password is 1 to %d bytes", maxPassword)
	}
	hash, err := bcrypt.GenerateFromPassword([]byte(password), bcrypt.DefaultCost)
	if err != nil {
		return "", fmt.Errorf("hash the password: %w", err)
	}
	fields := []string{user.Name, string(hash), "viewer"}
	if user.Role == console.Operator {
		fields[2] = "operator"
	}
	if user.HidePayloads {
		fields = append(fields, "hide-payloads")
	}
	return strings.Join(fields, ":"), nil
}
