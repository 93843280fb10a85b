package console

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"mime"
	"net/http"
	"reflect"
	"time"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/internal/wire/textfile"
)

// The API answers with package admin's JSON, as the commands do.
var apiRoutes = map[string]route{
	"databases": {get: func(r *request) error {
		if err := (&reader{r: r}).refuseUnread(); err != nil {
			return err
		}
		lists := map[string][]string{"databases": r.fleet.names()}
		for _, f := range r.fleet.unsearched {
			lists["unsearched"] = append(lists["unsearched"], f.Name)
		}
		r.writeJSON(http.StatusOK, lists)
		return nil
	}},
	"status": apiRead(noParameters, func(r *request, s *admin.Admin, _ struct{}) (admin.Status, error) { return s.Status(r.Context()) }),
	"counts": apiRead(readPeriod, func(r *request, s *admin.Admin, over admin.Period) (map[string][]admin.Count, error) {
		counts, err := s.Counts(r.Context(), over)
		return map[string][]admin.Count{"counts": counts}, err
	}),
	"groups": apiRead(paged((*reader).filter), func(r *request, s *admin.Admin, q query[admin.Filter]) (admin.GroupList, error) {
		return r.groups(r.Context(), s, q.filter, q.page)
	}),
	"cases": apiRead(paged((*reader).filter), func(r *request, s *admin.Admin, q query[admin.Filter]) (admin.CaseList, error) {
		return r.cases(r.Context(), s, q.filter, q.page)
	}),
	"case": apiRead(parameter("ref"), func(r *request, s *admin.Admin, ref string) (admin.Detail, error) {
		return r.detail(r.Context(), s, ref)
	}),
	"trace": apiRead(parameter("q"), func(r *request, s *admin.Admin, q string) (admin.Story, error) {
		return r.trace(r.Context(), s, q)
	}),
	"story": {get: apiStory},
	"audit-log": apiRead(paged((*reader).auditFilter), func(r *request, s *admin.Admin, q query[admin.AuditFilter]) (admin.AuditList, error) {
		return s.Audit(r.Context(), q.filter, q.page)
	}),
	"replays": apiRead((*reader).page, func(r *request, s *admin.Admin, p admin.Page) (admin.ReplayList, error) {
		return s.Replays(r.Context(), p)
	}),
	"doctor": apiRead(noParameters, func(r *request, s *admin.Admin, _ struct{}) (admin.Report, error) {
		return s.Doctor(r.Context(), admin.Checkup{})
	}),
	"aside": apiRead(paged(readAside), func(r *request, s *admin.Admin, q query[admin.AsideFilter]) (admin.AsideList, error) {
		return s.Aside(r.Context(), q.filter, q.page)
	}),
	"verification": {get: apiVerify},
	"changes":      {post: apiChange},
}

// apiRead makes a route that reads its parameters, refuses any other, and then asks one database.
func apiRead[In, Out any](read func(*reader) In, ask func(*request, *admin.Admin, In) (Out, error)) route {
	return route{get: func(r *request) error {
		s, err := r.database()
		parameters := reader{r: r}
		in := read(&parameters)
		if err = cmp.Or(err, parameters.refuseUnread()); err != nil {
			return err
		}
		out, err := ask(r, s, in)
		if err == nil {
			r.writeJSON(http.StatusOK, out)
		}
		return err
	}}
}

func noParameters(*reader) struct{} { return struct{}{} }

func parameter(name string) func(*reader) string {
	return func(p *reader) string { return p.get(name) }
}

func readPeriod(p *reader) admin.Period {
	return admin.Period{Last: p.duration("last"), Step: p.duration("step"), Kind: p.get("kind"), Name: p.get("name")}
}

func readAside(p *reader) admin.AsideFilter {
	return admin.AsideFilter{Topic: p.get("topic"), ID: p.get("id")}
}

type query[F any] struct {
	filter F
	page   admin.Page
}

func paged[F any](read func(*reader) F) func(*reader) query[F] {
	return func(p *reader) query[F] { return query[F]{read(p), p.page()} }
}

type changeJSON struct {
	Database string       `json:"database"`
	Action   admin.Action `json:"action"`
	Why      string       `json:"why"`
	DryRun   bool         `json:"dry_run"`
	Seen     time.Time    `json:"seen"`
	Filter   filterJSON   `json:"filter"`

	Topic    string `json:"topic"`
	Consumer string `json:"consumer"`
	Replay   int64  `json:"replay"`
	// Payload stays raw, to tell null, which is a tombstone, from a field that was forgotten.
	Payload   json.RawMessage `json:"payload"`
	As        string          `json:"as"`
	Result    json.RawMessage `json:"result"`
	Reference string          `json:"reference"`
	Response  string          `json:"response"`

	Hold  bool       `json:"hold"`
	Force bool       `json:"force"`
	Aside *asideJSON `json:"aside"`
}

type asideJSON struct {
	Topic string `json:"topic"`
	ID    string `json:"id"`
	All   bool   `json:"all"`
}

type filterJSON struct {
	Refs   []string    `json:"refs"`
	Group  string      `json:"group"`
	Kind   admin.Kind  `json:"kind"`
	State  string      `json:"state"`
	Name   string      `json:"name"`
	Topic  string      `json:"topic"`
	ID     string      `json:"id"`
	Type   string      `json:"type"`
	Reason string      `json:"reason"`
	Owner  string      `json:"owner"`
	Key    admin.Bytes `json:"key"`
	Error  string      `json:"error"`
	From   time.Time   `json:"from"`
	To     time.Time   `json:"to"`
	All    bool        `json:"all"`
}

// parseChange is strict, since a field that was misspelt or misplaced, and so ignored, could widen a
// change or turn a dry run into a real one.
func parseChange(body io.Reader) (database string, c change, err error) {
	var in changeJSON
	data, err := io.ReadAll(body)
	if err == nil {
		data, err = textfile.Decode(data)
	}
	dec := json.NewDecoder(bytes.NewReader(data))
	dec.DisallowUnknownFields()
	if err == nil {
		err = dec.Decode(&in)
	}
	if err == nil {
		if _, end := dec.Token(); !errors.Is(end, io.EOF) {
			err = errors.New("something follows the object")
		}
	}
	if errors.As(err, new(*http.MaxBytesError)) {
		return "", c, err
	} else if err != nil {
		return "", c, refusef(http.StatusBadRequest, "The body is not a change: %v.", err)
	}
	f := in.Filter
	c = change{
		action: in.Action, target: admin.Target{Topic: in.Topic, Consumer: in.Consumer}, replay: in.Replay,
		adoption: admin.Adoption{As: admin.As(in.As), Hold: in.Hold, Force: in.Force}, aside: (*admin.AsideFilter)(in.Aside),
		intent: admin.Intent{Why: in.Why, DryRun: in.DryRun, Seen: in.Seen},
		filter: admin.Filter{
			Refs: f.Refs, Group: f.Group, Kind: f.Kind, State: f.State, Name: f.Name, Topic: f.Topic, ID: f.ID, Type: f.Type,
			Reason: f.Reason, Owner: f.Owner, Key: f.Key, Error: f.Error, From: f.From, To: f.To, All: f.All,
		},
		resolution: admin.Resolution{Succeeded: in.As == "succeeded", Failed: in.As == "failed", Result: in.Result, Reference: in.Reference, Response: in.Response},
	}
	switch {
	case c.onCases() && (in.Topic != "" || in.Consumer != "" || in.Replay != 0):
		err = refusef(http.StatusBadRequest, `"topic", "consumer" and "replay" do not pick cases; use "filter".`)
	case in.Action != actionAdopt && (in.Hold || in.Force):
		err = refusef(http.StatusBadRequest, `Only the action "adopt" takes "hold" and "force".`)
	case (in.Action == actionAdopt || in.Aside != nil) && (in.Topic != "" || in.Consumer != "" || in.Replay != 0 || !reflect.ValueOf(f).IsZero()),
		in.Action == actionAdopt && in.Aside != nil:
		err = refusef(http.StatusBadRequest, `An adoption picks nothing, and only "aside" picks messages that are set aside.`)
	case f.Refs != nil && len(f.Refs) == 0:
		err = refusef(http.StatusBadRequest, `"refs" is empty; name at least one case, or leave it out.`)
	case (in.Action == admin.Correct) != (in.Payload != nil):
		err = refusef(http.StatusBadRequest, `The action "correct" needs "payload", and no other takes it.`)
	case in.Payload != nil && readPayload(in.Payload, &c.payload) != nil:
		err = refusef(http.StatusBadRequest, `"payload" is {"text": "..."}, {"base64": "..."}, {"json": ...}, or null for a tombstone.`)
	}
	return in.Database, c, err
}

func readPayload(given json.RawMessage, payload *[]byte) error {
	var forms map[string]json.RawMessage
	if json.Unmarshal(given, &forms) == nil && forms["json"] != nil {
		if *payload = forms["json"]; len(forms) > 1 {
			return errors.New("it has several forms")
		}
		return nil
	}
	return json.Unmarshal(given, (*admin.Bytes)(payload))
}

func apiChange(r *request) error {
	// No form can send this type, which shuts out other sites even in a browser that names no origin.
	if kind, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type")); kind != "application/json" {
		return refusef(http.StatusUnsupportedMediaType, "Send the change with Content-Type: application/json.")
	}
	if r.URL.RawQuery != "" {
		return refusef(http.StatusBadRequest, "A change takes no parameters in its URL; put them in the body.")
	}
	name, c, err := parseChange(r.Body)
	if err != nil {
		return err
	}
	r.Form.Set("database", name)
	s, err := r.database()
	if err != nil {
		return err
	}
	if c.action == actionAdopt {
		out, err := r.adopt(s, c)
		if err == nil {
			r.writeJSON(http.StatusOK, out)
		}
		return err
	}
	out, err := r.apply(s, c)
	switch {
	case err == nil:
		r.writeJSON(http.StatusOK, out)
	case out.Changed+out.Unknown > 0 && !out.DryRun:
		status, why := r.explain(err)
		r.writeJSON(status, apiError{why, &out})
	default:
		return err
	}
	return nil
}

type apiError struct {
	Error string `json:"error"`
	// Outcome is what a bulk change had done before it failed.
	Outcome *admin.Outcome `json:"outcome,omitempty"`
}

func (r *request) writeJSON(status int, v any) {
	body, err := json.MarshalIndent(v, "", "  ")
	if err != nil {
		r.fail(err)
		return
	}
	r.w.Header().Set("Content-Type", "application/json")
	r.w.WriteHeader(status)
	_, _ = r.w.Write(append(body, '\n')) // nobody is left to tell
}
