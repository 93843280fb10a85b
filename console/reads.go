package console

import (
	"context"

	"github.com/postroom/postroom/admin"
)

// Pages and the API read cases only through this file, which clears their content where it is hidden.

func (r *request) groups(ctx context.Context, s *admin.Admin, f admin.Filter, p admin.Page) (admin.GroupList, error) {
	list, err := s.Groups(ctx, f, p)
	for i := range list.Groups {
		r.redact(&list.Groups[i])
	}
	return list, err
}

func (r *request) cases(ctx context.Context, s *admin.Admin, f admin.Filter, p admin.Page) (admin.CaseList, error) {
	list, err := s.Cases(ctx, f, p)
	for i := range list.Cases {
		r.redact(&list.Cases[i])
	}
	return list, err
}

func (r *request) detail(ctx context.Context, s *admin.Admin, ref string) (admin.Detail, error) {
	d, err := s.Case(ctx, ref)
	r.redact(&d)
	return d, err
}

func (r *request) trace(ctx context.Context, s *admin.Admin, text string) (admin.Story, error) {
	story, err := s.Trace(ctx, admin.Search{Text: text})
	r.redact(&story)
	return story, err
}

// story asks every database of s, since a message leaves one and takes effect in others.
func (r *request) story(ctx context.Context, s scope, text string) (admin.Trace, error) {
	if len(s.members) == 0 {
		return admin.Trace{}, s.whyEmpty()
	}
	trace, err := admin.TraceAll(ctx, admin.Search{Text: text}, s.members...)
	for _, f := range s.unsearched {
		trace.Errors, trace.Partial = append(trace.Errors, admin.DatabaseError{Database: f.Name, Error: f.Err.Error(), Err: f.Err}), true
	}
	r.redact(&trace)
	return trace, err
}

func (r *request) redact(v interface{ Redact() }) {
	if r.hidden() {
		v.Redact()
	}
}
