package console

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/internal/state"
)

type confirmView struct {
	state.ActionInfo
	Action   admin.Action
	Database string
	Object   string // what it acts on, in words
	Preview  admin.Outcome
	Single   bool
	Fields   []field // all that the form sends without the person's typing
	Back     string
	// Warnings are the preview's delays, and what makes this change risky. CallAgain is what to do in place of resolving as failed.
	Warnings  []notice
	CallAgain []button

	// What the person has typed so far.
	Why, Result, Reference, Response, As, Payload string
	// Editable is whether the payload would come back from a text box as it went in.
	Editable bool
	// Encoded means that the message is in a registry's wire format, and the correction is typed as JSON.
	Encoded  bool
	Download string
}

// readChange reads what both the link to the form and the form itself say.
func (r *request) readChange() (*admin.Admin, change, error) {
	s, err := r.database()
	in := reader{r: r}
	c := change{
		action: admin.Action(in.get("action")), filter: in.filter(), replay: in.number("replay"),
		target: admin.Target{Topic: in.get("topic"), Consumer: in.get("consumer")},
		intent: admin.Intent{Why: in.get("why"), Seen: in.time("seen")},
	}
	if in.get("aside") == "all" {
		c.aside = &admin.AsideFilter{All: true}
	}
	if err = cmp.Or(err, in.err); err == nil && c.onCases() && len(r.filterPairs()) == 0 {
		err = refusef(http.StatusBadRequest, "No case is selected. Go back and select at least one.")
	} else if err == nil && c.onCases() && c.target.Consumer != "" {
		err = refusef(http.StatusBadRequest, "The parameter consumer does not pick cases; use name.")
	}
	return s, c, err
}

func confirmPage(r *request) error { return r.confirm(http.StatusOK) }

// confirm shows what a change would do, and asks why.
func (r *request) confirm(status int) error {
	s, c, err := r.readChange()
	if err != nil {
		return err
	}
	c.intent.Why, c.intent.DryRun = "", true
	c.resolution.Succeeded = true // of the two answers, the one that fewer things stand in the way of
	preview, err := r.apply(s, c)
	if err != nil {
		return err
	}
	v := confirmView{
		ActionInfo: actionInfo(c.action), Action: c.action, Database: s.Name(), Preview: preview, Back: r.after(s, c),
		Why: r.Form.Get("why"), As: r.Form.Get("as"), Result: r.Form.Get("result"), Reference: r.Form.Get("reference"), Response: r.Form.Get("response"),
	}
	pairs := r.filterPairs()
	switch {
	case c.aside != nil:
		v.Object, pairs = count(preview.Changed, "message"), []string{"aside", "all"}
	case c.action == actionCancelReplay:
		v.Object, pairs = "replay "+r.Form.Get("replay"), []string{"replay", r.Form.Get("replay")}
	case c.target.Consumer != "" && !c.onCases():
		v.Object, pairs = "consumer "+c.target.Consumer, []string{"consumer", c.target.Consumer}
	case !c.onCases():
		v.Object = "topic " + c.target.Topic
	case preview.Changed == 1 && len(preview.Sample) == 1 && (c.action != admin.Clear || len(c.filter.Refs) > 0): // its filter says how much is cleared
		v.Object, v.Single, pairs = "1 case", true, []string{"ref", preview.Sample[0].Ref}
	default:
		v.Object = count(preview.Changed, "case")
	}
	v.Fields = fields(append(pairs, "database", s.Name(), "action", string(c.action), "seen", iso(preview.At))...)
	if err := r.warn(s, c, &v); err != nil {
		return err
	}
	if c.action == admin.Resolve {
		again := slices.DeleteFunc(bulkActions(preview.Sample), func(a admin.Action) bool { return a != admin.Resend && a != admin.Reopen })
		v.CallAgain = r.buttons(again, append(pairs, "database", s.Name(), "seen", iso(preview.At))...)
	}
	if c.action == admin.Correct && v.Single {
		if err := r.offerPayload(s, &v); err != nil {
			return err
		}
	}
	return r.show("confirm", page{Title: v.Label, Section: "queue", Status: status, Data: v})
}

// warn says what will keep the change from taking effect, and which of its cases may take effect twice.
func (r *request) warn(s *admin.Admin, c change, v *confirmView) error {
	for _, f := range v.Preview.Delays {
		v.Warnings = append(v.Warnings, r.noticeOf(s.Name(), f))
	}
	if c.action != admin.Redrive && c.action != admin.Correct || v.Preview.Changed == 0 {
		return nil
	}
	list, err := r.groups(r.Context(), s, c.filter, admin.Page{Limit: 1000})
	for _, g := range list.Groups {
		why := caution(g.Kind, g.Reason)
		if why != "" && !slices.ContainsFunc(v.Warnings, func(n notice) bool { return n.Text == why }) {
			v.Risky, v.Warnings = true, append(v.Warnings, notice{Tone: "warn", Title: g.Headline + ".", Text: why})
		}
	}
	return err
}

func (r *request) offerPayload(s *admin.Admin, v *confirmView) error {
	d, err := r.detail(r.Context(), s, v.Preview.Sample[0].Ref)
	if err != nil || d.Message == nil {
		return err
	}
	payload := d.Message.Payload
	if decoded := d.Decoded.Payload; decoded != nil {
		if v.Encoded, payload = true, indented(decoded.JSON); decoded.Error != "" {
			v.Warnings = append(v.Warnings, notice{Tone: "warn", Title: "The payload could not be decoded.", Text: decoded.Error})
		}
	}
	if v.Editable = len(payload) <= maxShownText && isText(payload) && !bytes.ContainsRune(payload, '\r'); v.Editable {
		v.Payload = string(payload)
	}
	v.Payload = cmp.Or(r.Form.Get("payload"), v.Payload)
	v.Download = link("download", "database", s.Name(), "ref", d.Ref, "part", "payload")
	return nil
}

// after returns the page to go on to, whether the change is made or not.
func (r *request) after(s *admin.Admin, c change, pairs ...string) string {
	pairs = append([]string{"database", s.Name()}, pairs...)
	switch {
	case c.aside != nil:
		return link("history", pairs...)
	case !c.onCases():
		return link("", pairs...)
	case len(c.filter.Refs) == 1:
		return link("item", append(pairs, "ref", c.filter.Refs[0])...)
	}
	return link("queue", pairs...)
}

type outcomeView struct {
	admin.Outcome
	Database, Back string
}

func submitChange(r *request) error {
	if err := r.readForm(); err != nil {
		return err
	}
	s, c, err := r.readChange()
	if err != nil {
		return err
	}
	if c.intent.Seen.IsZero() {
		return refusef(http.StatusBadRequest, "This form did not come from a preview. Scripts use the JSON API.")
	}
	var out admin.Outcome
	if err = r.readAnswers(&c); err == nil {
		out, err = r.apply(s, c)
	}
	if refused, _ := errors.AsType[refusal](err); errors.Is(err, admin.ErrInvalid) || errors.Is(err, admin.ErrUnavailable) || refused.status == http.StatusBadRequest {
		status, why := r.explain(err)
		r.notify("bad", "Nothing was changed.", why)
		return r.confirm(status)
	}
	if err != nil {
		f := r.failureOf(err)
		if f.status < http.StatusInternalServerError {
			return err
		}
		f.Text = howFar(out) + " " + f.Text
		return r.show("error", page{Title: strings.TrimSuffix(f.Title, "."), Status: f.status, Data: f.notice})
	}
	if out.Changed > 0 && len(out.Skipped) == 0 {
		return r.redirect(r.after(s, c, "done", strconv.FormatInt(out.Entry, 10)))
	}
	p := page{Title: "Nothing was changed", Section: "queue", Status: http.StatusConflict, Data: outcomeView{out, s.Name(), r.after(s, c)}}
	if out.Changed > 0 {
		p.Data = outcomeView{out, s.Name(), r.after(s, c, "done", strconv.FormatInt(out.Entry, 10))}
		p.Title, p.Status = actionInfo(c.action).Done+": "+number(out.Changed)+" of "+count(out.Matched, "case"), http.StatusOK
	}
	return r.show("outcome", p)
}

// howFar says what a change had done when it failed.
func howFar(out admin.Outcome) string {
	switch {
	case out.Unknown > 0:
		return fmt.Sprintf("Changed: %s. Unknown: %s more; the audit log shows whether that part was made.", number(out.Changed), number(out.Unknown))
	case out.Changed > 0:
		return fmt.Sprintf("It stopped after changing %s, and the rest is as it was.", count(out.Changed, "case"))
	}
	return "Nothing was changed."
}

// readForm puts the body in place of the URL's parameters. It all stays in memory, under maxBody.
func (r *request) readForm() error {
	r.Form = nil
	err := r.ParseForm()
	if err == nil {
		err = r.ParseMultipartForm(maxBody)
	}
	r.Form = r.PostForm
	if err == nil || errors.Is(err, http.ErrNotMultipart) {
		return nil
	}
	if errors.As(err, new(*http.MaxBytesError)) {
		return err
	}
	return refusef(http.StatusBadRequest, "The form did not arrive whole. Send it again.")
}

// readAnswers adds what the person typed for a resolution or a correction.
func (r *request) readAnswers(c *change) error {
	switch c.action {
	case admin.Resolve:
		as := r.Form.Get("as")
		c.resolution = admin.Resolution{
			Succeeded: as == "succeeded", Failed: as == "failed", Result: []byte(strings.TrimSpace(r.Form.Get("result"))),
			Reference: strings.TrimSpace(r.Form.Get("reference")), Response: strings.TrimSpace(r.Form.Get("response")),
		}
	case admin.Correct:
		c.payload = []byte(strings.ReplaceAll(r.Form.Get("payload"), "\r\n", "\n")) // a browser sends each line's end as CRLF
		if file, _, err := r.FormFile("file"); err == nil {
			defer file.Close()
			if c.payload, err = io.ReadAll(file); err != nil {
				return err
			}
		}
		if len(c.payload) == 0 {
			return refusef(http.StatusBadRequest, "Type the corrected payload, or choose a file that holds it.")
		}
	}
	return nil
}
