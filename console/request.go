package console

import (
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/internal/wire/duration"
)

// maxBody bounds a request's body, and so a corrected payload.
const maxBody = 16 << 20

// A request is one call, with who made it.
type request struct {
	*http.Request
	h     *handler
	w     http.ResponseWriter
	api   bool
	known bool // it has been authenticated
	user  User
	page  string // the end of its path
	fleet scope

	notices []notice
	lack    lack
	// asOf is the time of the oldest answer that an earlier request read, or zero.
	asOf time.Time
	// following means that a change or a reading is still under way.
	following bool
}

func (r *request) canAct() bool { return r.user.Role == Operator }
func (r *request) hidden() bool { return r.h.cfg.HidePayloads || r.user.HidePayloads }

func (r *request) requireOperator() error {
	if !r.canAct() {
		return refusef(http.StatusForbidden, "Your role is read-only. Ask an operator to make this change.")
	}
	return nil
}

func (r *request) requireContent() error {
	if r.hidden() {
		return refusef(http.StatusForbidden, "Payloads and error text are hidden from you, and this needs them.")
	}
	return nil
}

// redirect keeps the location relative, which http.Redirect would not.
func (r *request) redirect(location string) error {
	r.w.Header().Set("Location", location)
	r.w.WriteHeader(http.StatusSeeOther)
	return nil
}

// with returns a link to the same page with some parameters changed.
func (r *request) with(page string, pairs ...string) string {
	changed := map[string]bool{"done": true}
	for i := 0; i < len(pairs); i += 2 {
		changed[pairs[i]] = true
	}
	var kept []string
	for _, name := range sortedKeys(r.Form) {
		for _, value := range r.Form[name] {
			if !changed[name] {
				kept = append(kept, name, value)
			}
		}
	}
	return link(page, append(kept, pairs...)...)
}

// A reader parses a request's parameters, and keeps the first error.
type reader struct {
	r     *request
	err   error
	taken []string
}

func (p *reader) all(name string) []string {
	p.taken = append(p.taken, name)
	return p.r.Form[name]
}

func (p *reader) get(name string) string {
	if len(p.all(name)) > 1 && p.err == nil {
		p.err = refusef(http.StatusBadRequest, "The parameter %s can be given only once.", name)
	}
	return p.r.Form.Get(name)
}

// unread says which parameter nothing has asked for, if any. Passing over a filter would widen the answer.
func (p *reader) unread(also ...string) string {
	known := slices.Compact(slices.Sorted(slices.Values(slices.Concat(p.taken, also, []string{"database"}))))
	for _, name := range sortedKeys(p.r.Form) {
		if !slices.Contains(known, name) {
			return "There is no parameter " + strconv.Quote(name) + " here, only " + strings.Join(known, ", ") + "."
		}
	}
	return ""
}

// refuseUnread returns the first error, or one for an unknown parameter.
func (p *reader) refuseUnread() error {
	if why := p.unread(); why != "" && p.err == nil {
		return refusef(http.StatusBadRequest, "%s", why)
	}
	return p.err
}

// noteUnread only warns, since links gather parameters on their way through chats and mail.
func (p *reader) noteUnread() {
	if why := p.unread("done"); why != "" {
		p.r.notify("warn", "This page ignores part of its address.", why)
	}
}

func parsed[T any](p *reader, name, example string, parse func(string) (T, error)) (v T) {
	if s := p.get(name); s != "" {
		var err error
		if v, err = parse(s); err != nil && p.err == nil {
			p.err = refusef(http.StatusBadRequest, "The parameter %s must be %s.", name, example)
		}
	}
	return v
}

func (p *reader) time(name string) time.Time {
	return parsed(p, name, "a time such as 2030-01-02T15:04:05Z", func(s string) (time.Time, error) { return time.Parse(time.RFC3339Nano, s) })
}

func (p *reader) duration(name string) time.Duration {
	return parsed(p, name, duration.Example, duration.Parse)
}

func (p *reader) number(name string) int64 {
	return parsed(p, name, "a whole number", func(s string) (int64, error) { return strconv.ParseInt(s, 10, 64) })
}

func (p *reader) page() admin.Page {
	return admin.Page{Limit: parsed(p, "limit", "a whole number", strconv.Atoi), After: p.get("after")}
}

// pageOf is page for a list whose places belong to one database.
func (p *reader) pageOf(s scope) admin.Page {
	part := p.page()
	if part.After != "" && len(s.members) > 1 && p.err == nil {
		p.err = refusef(http.StatusBadRequest, "The parameter after is a place in one database; name that too.")
	}
	return part
}

// filterNames are the parameters that filter reads, in the order in which pages show them.
var filterNames = []string{"ref", "group", "kind", "state", "name", "topic", "id", "key", "type", "reason", "owner", "error", "from", "to", "all"}

func (p *reader) filter() admin.Filter {
	f := admin.Filter{
		Refs: p.all("ref"), Group: p.get("group"), Kind: admin.Kind(p.get("kind")), State: p.get("state"),
		Name: p.get("name"), Topic: p.get("topic"), ID: p.get("id"), Type: p.get("type"), Reason: p.get("reason"),
		Owner: p.get("owner"), Error: p.get("error"), From: p.time("from"), To: p.time("to"),
		All: parsed(p, "all", "true or false", strconv.ParseBool),
	}
	if key := p.get("key"); key != "" {
		f.Key = []byte(key)
	}
	if p.err == nil {
		p.err = p.r.checkFilter(f)
	}
	return f
}

// checkFilter refuses a search in hidden text, which would give it away a letter at a time.
func (r *request) checkFilter(f admin.Filter) error {
	if f.Error != "" {
		return r.requireContent()
	}
	return nil
}

// filterPairs returns the request's filter as names and values, to carry it to another page.
func (r *request) filterPairs(except ...string) (pairs []string) {
	for _, name := range filterNames {
		for _, value := range r.Form[name] {
			if value != "" && !slices.Contains(except, name) {
				pairs = append(pairs, name, value)
			}
		}
	}
	return pairs
}

func (p *reader) auditFilter() admin.AuditFilter {
	return admin.AuditFilter{
		Subject: p.get("subject"), Ref: p.get("ref"), PartOf: p.number("part_of"), Who: p.get("who"), Name: p.get("name"),
		Action: admin.Action(p.get("action")), From: p.time("from"), To: p.time("to"),
	}
}
