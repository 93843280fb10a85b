package retry_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/postroom/postroom/retry"
)

func ExampleDo() {
	ctx := context.Background()
	answers := []error{&retry.HTTPError{Status: 429}, &retry.HTTPError{Status: 504}, nil}
	sendInvoice := func(context.Context) (err error) {
		err, answers = answers[0], answers[1:]
		return err
	}

	// snippet: do
	budget, err := retry.NewBudget(retry.BudgetConfig{Name: "invoicing"})
	if err != nil {
		log.Fatal(err)
	}
	policy := retry.Interactive()
	policy.Budget = budget

	err = retry.Do(ctx, retry.Config{Policy: policy}, sendInvoice)
	if retry.Classify(err).Class == retry.ClassUnknown {
		fmt.Println("find out before sending it again:", err)
	}
	// snippet: end

	// Output: find out before sending it again: retry: stopped (unknown) after attempt 2; the work may have happened: HTTP 504 Gateway Timeout
}

func ExampleClassifier() {
	// snippet: classifier
	// This API says in a header whether a failed request may be sent again.
	byHeader := func(err error) retry.Verdict {
		if e, ok := errors.AsType[*retry.HTTPError](err); ok && e.Header.Get("Should-Retry") == "true" {
			return retry.Verdict{Class: retry.ClassRetryable}
		}
		return retry.Verdict{} // no opinion
	}
	policy := retry.Policy{Classifiers: []retry.Classifier{byHeader}, Strict: true}
	// snippet: end

	for _, err := range []error{
		&retry.HTTPError{Status: 500, Header: map[string][]string{"Should-Retry": {"true"}}},
		errors.New("something new"),
	} {
		d := policy.Next(retry.Failure{Err: err, Attempt: 3, Repeatable: true, Now: time.Now(), Jitter: 1})
		fmt.Printf("%v: wait %v, stop %q\n", d.Verdict.Class, d.Wait, d.Stop)
	}
	// Output:
	// retryable: wait 4s, stop ""
	// unclassified: wait 0s, stop "needs_person"
}
