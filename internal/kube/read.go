package kube

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"teardown.dev/teardown/internal/snapshot"
)

const (
	metadataPage = 5000
	bodyPage     = 1000
)

// Get reads an object once, straight from storage. It returns nil only when the
// object is known not to exist.
func (c *Client) Get(ctx context.Context, ref snapshot.Ref, full bool) (o *snapshot.Object, err error) {
	err = c.served(ctx, ref.Kind, func(t *snapshot.Type) (err error) {
		o, err = c.getAs(ctx, t, ref, full)
		return err
	})
	return o, err
}

func (c *Client) getAs(ctx context.Context, t *snapshot.Type, ref snapshot.Ref, full bool) (*snapshot.Object, error) {
	r := c.request(http.MethodGet, t, ref.Namespace, ref.Name).SetHeader("Accept", accept(t, full, false))
	answer, err := c.send(ctx, readLane, getTimeout, r)
	if notFound(err, ref.Name) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	return decodeObject(t, answer.body, full)
}

// list reads every page of a collection. With a floor, the API server's cache
// may answer, as long as it has reached that version. Without, the list is consistent.
func (c *Client) list(ctx context.Context, read snapshot.Read, floor string) (answer snapshot.Answer) {
	answer.Err = c.served(ctx, read.Kind, func(t *snapshot.Type) error {
		var all []*snapshot.Object
		for next := ""; ; {
			// With a limit, a kind whose cache is still filling is read from storage.
			limit := metadataPage
			if read.Full {
				limit = bodyPage
			}
			r := c.request(http.MethodGet, t, read.Namespace, "").SetHeader("Accept", accept(t, read.Full, true)).Param("limit", strconv.Itoa(limit))
			if next != "" {
				r = r.Param("continue", next)
			} else if floor != "" {
				r = r.Param("resourceVersion", floor).Param("resourceVersionMatch", string(metav1.ResourceVersionMatchNotOlderThan))
			}
			lane := readLane
			if next == "" && floor == "" {
				lane = scanLane
			}
			page, err := c.send(ctx, lane, listTimeout, r)
			if err != nil {
				return err
			}
			if next == "" {
				answer.Sent = page.sent
			}
			objects, header, err := decodeList(t, page.body, read.Full)
			if err != nil {
				return err
			}
			if all, next = append(all, objects...), header.GetContinue(); next == "" {
				answer.Objects, answer.Version = all, header.GetResourceVersion()
				return nil
			}
		}
	})
	return answer
}

// Survey says how to fill a snapshot.
type Survey struct {
	// Patience is how long a failing read is retried. The default is 30 seconds.
	Patience time.Duration
	// Lenient hands every failure to the snapshot. Otherwise one that might
	// pass ends the survey: a plan must not take an outage for an empty cluster.
	Lenient bool
	// Floors are versions at which a cached list is recent enough.
	Floors func(snapshot.Scope) string
}

// Settle makes the reads that a pure function of a snapshot asks for.
func (c *Client) Settle(ctx context.Context, s *snapshot.Snapshot, survey Survey, think func()) error {
	return s.Settle(think, func(reads []snapshot.Read) ([]snapshot.Answer, error) {
		answers := make([]snapshot.Answer, len(reads))
		group, ctx := errgroup.WithContext(ctx)
		// More than are sent at once, since those that wait to retry hold no turn.
		group.SetLimit(4 * MaxInFlight)
		for i, read := range reads {
			if read.DryRun {
				group.Go(func() error {
					ctx, cancel := context.WithTimeout(ctx, cmp.Or(survey.Patience, writeTimeout))
					defer cancel()
					ref := snapshot.Ref{Kind: read.Kind, Namespace: read.Namespace, Name: read.Name}
					answers[i].Err = c.DryRun(ctx, ref, read.Patch)
					return nil
				})
				continue
			}
			// A second consistent list of a kind can wait 100 ms for the cache, and
			// the first has already shown how far the cache has come.
			floor, listed := s.Listed(read.Scope)
			if !listed && survey.Floors != nil {
				floor = survey.Floors(read.Scope)
			}
			group.Go(func() error {
				answers[i] = c.load(ctx, read, floor, cmp.Or(survey.Patience, readPatience))
				if err := answers[i].Err; !survey.Lenient && Retryable(err) && !NeedsRepair(err) && !c.failsAlone(ctx, read, err) {
					return unreachable("reading "+read.Kind.String(), err)
				}
				return nil
			})
		}
		return answers, group.Wait()
	})
}

// failsAlone reports whether a custom kind has kept failing while the API server
// itself is well. It is then uninspected, like a kind whose APIService is down,
// or one faulty extension would stop every job in the cluster.
func (c *Client) failsAlone(ctx context.Context, read snapshot.Read, err error) bool {
	t, _ := c.Catalog().Type(read.Kind)
	if t == nil || t.Builtin || !errors.As(err, new(apierrors.APIStatus)) || Classify(err) == Throttled || apierrors.IsUnauthorized(err) {
		return false
	}
	if _, err := c.own().getAs(ctx, namespaces, snapshot.Ref{Name: "kube-system"}, false); Retryable(err) {
		return false
	}
	// The server may have come back only just now.
	if c.load(ctx, read, "", time.Second).Err == nil {
		return false
	}
	c.faulty.Store(read.Kind, true)
	return true
}

func (c *Client) load(ctx context.Context, read snapshot.Read, floor string, patience time.Duration) (answer snapshot.Answer) {
	if _, faulty := c.faulty.Load(read.Kind); faulty {
		patience = time.Second
	}
	answer.Err = retry(ctx, patience, func() error {
		if read.Name == "" {
			// An aggregated server may not know what a floor is.
			if answer = c.list(ctx, read, floor); floor != "" && Classify(answer.Err) == Rejected {
				answer = c.list(ctx, read, "")
			}
			floor = ""
			return answer.Err
		}
		o, err := c.Get(ctx, snapshot.Ref{Kind: read.Kind, Namespace: read.Namespace, Name: read.Name}, read.Full)
		if o != nil {
			answer.Objects = []*snapshot.Object{o}
		}
		return err
	})
	return answer
}

// Read is Get with a whole body, retried while it may yet succeed.
func (c *Client) Read(ctx context.Context, ref snapshot.Ref) (o *snapshot.Object, err error) {
	err = retry(ctx, readPatience, func() (err error) {
		o, err = c.Get(ctx, ref, true)
		return err
	})
	return o, err
}

// Look makes a fresh snapshot, and settles it.
func (c *Client) Look(ctx context.Context, survey Survey, think func(*snapshot.Snapshot)) (*snapshot.Snapshot, error) {
	s := snapshot.NewSnapshot(c.Catalog())
	err := c.Settle(ctx, s, survey, func() { think(s) })
	return s, cmp.Or(ctx.Err(), err)
}
