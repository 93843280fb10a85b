package main

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"strings"
	"testing"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/internal/testing/testenv"
)

type announcements chan string

func (a announcements) Write(p []byte) (int, error) {
	a <- string(p)
	return len(p), nil
}

func TestConsole_WhatItAsksToMendCanBeMended(t *testing.T) {
	said := make(announcements, 1)
	err := withShop(t.Context(), said, func(ctx context.Context, s *shop) error {
		stop := testenv.Go(t, func(running context.Context) error {
			if err := s.keepOpen(running); running.Err() == nil {
				return errors.Join(errors.New("the shop closed"), err)
			}
			return nil
		})
		defer stop()
		url := strings.Fields(strings.TrimPrefix(testenv.Receive(t, "the console's address", said), "The console is at "))[0]
		for _, change := range []string{`"redrive"`, `"refuse"`, `"resolve", "as": "succeeded"`} {
			body := `{"database": "billing", "why": "as told", "filter": {"all": true}, "action": ` + change + `}`
			resp, err := http.Post(url+"api/changes", "application/json", strings.NewReader(body))
			testenv.Must(t, err)
			var out admin.Outcome
			testenv.Must(t, errors.Join(json.NewDecoder(resp.Body).Decode(&out), resp.Body.Close()))
			if out.Changed != 1 {
				t.Errorf("%s: %s, %+v", change, resp.Status, out)
			}
		}
		testenv.Eventually(t, "the held-up parcels are shipped in order, and orders are paid", func() bool {
			var shipped string
			testenv.Must(t, s.db.GetContext(ctx, &shipped, `SELECT coalesce(string_agg(product, ' ' ORDER BY id), '') FROM `+s.billingSchema+`.parcels
				WHERE customer = 'customer-100' AND EXISTS (SELECT FROM `+s.billingSchema+`.invoices WHERE paid)`))
			return shipped == "SKU-2040 SKU-1 SKU-1 SKU-1"
		})
		return nil
	})
	testenv.Must(t, err)
}
