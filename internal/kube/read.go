package kube

import (
	"context"
	"net/http"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/pager"

	"teardown.dev/teardown/internal/snapshot"
)

const (
	metadataPage = 5000
	bodyPage     = 1000
)

// Get reads an object once, straight from storage. It returns nil only when the
// object is known not to exist.
func (c *Client) Get(ctx context.Context, ref snapshot.Ref, full bool) (o *snapshot.Object, err error) {
	err = c.withType(ctx, ref.Kind, func(t *snapshot.Type) (err error) {
		o, err = c.getAs(ctx, t, ref, full)
		return err
	})
	return o, err
}

func (c *Client) getAs(ctx context.Context, t *snapshot.Type, ref snapshot.Ref, full bool) (*snapshot.Object, error) {
	r := c.request(http.MethodGet, t, ref.Namespace, ref.Name).SetHeader("Accept", accept(t, full, false))
	answer, err := c.send(ctx, readLane, getTimeout, r)
	if isNotFound(err, ref.Name) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	return decodeObject(t, answer.body, full)
}

// list reads every page of a collection. With a minVersion, the API server's cache
// may answer, as long as it has reached that version. Without, the list is consistent.
func (c *Client) list(ctx context.Context, read snapshot.Read, minVersion string) (answer snapshot.Answer) {
	// With a limit, a kind whose cache is still filling is read from storage.
	options := metav1.ListOptions{Limit: metadataPage}
	if read.Full {
		options.Limit = bodyPage
	}
	if minVersion != "" {
		options.ResourceVersion = minVersion
		options.ResourceVersionMatch = metav1.ResourceVersionMatchNotOlderThan
	}
	err := c.withType(ctx, read.Kind, func(t *snapshot.Type) error {
		// Each page is decoded as it comes, so the pager is given only its header.
		var whole snapshot.Answer
		pages := pager.ListPager{PageFn: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			return c.appendPage(ctx, t, read, options, &whole)
		}}
		if _, _, err := pages.List(ctx, options); err != nil {
			return err
		}
		answer = whole
		return nil
	})
	answer.Err = err
	return answer
}

// appendPage adds one page of a list to an answer, and returns the page's header.
func (c *Client) appendPage(
	ctx context.Context, t *snapshot.Type, read snapshot.Read, options metav1.ListOptions, answer *snapshot.Answer,
) (*metav1.List, error) {
	request := c.request(http.MethodGet, t, read.Namespace, "").
		SetHeader("Accept", accept(t, read.Full, true)).
		SpecificallyVersionedParams(&options, metav1.ParameterCodec, metav1.SchemeGroupVersion)
	page, err := c.send(ctx, listLane, listTimeout, request)
	if err != nil {
		return nil, err
	}
	objects, header, err := decodeList(t, page.body, read.Full)
	if err != nil {
		return nil, err
	}
	if options.Continue == "" {
		answer.Sent = page.sent
		answer.Version = header.GetResourceVersion()
	}
	answer.Objects = append(answer.Objects, objects...)
	return &metav1.List{Continue: header.GetContinue()}, nil
}

// load makes one read, and retries it while it may yet succeed.
func (c *Client) load(
	ctx context.Context, read snapshot.Read, minVersion string, retryFor time.Duration,
) (answer snapshot.Answer) {
	if _, faulty := c.faulty.Load(read.Kind); faulty {
		retryFor = faultyRetryTime
	}
	err := retry(ctx, retryFor, func() error {
		answer = c.loadOnce(ctx, read, minVersion)
		// The cache may never reach that version, so a retry reads from storage.
		minVersion = ""
		return answer.Err
	})
	answer.Err = err
	return answer
}

func (c *Client) loadOnce(ctx context.Context, read snapshot.Read, minVersion string) snapshot.Answer {
	if read.Name != "" {
		o, err := c.Get(ctx, refOf(read), read.Full)
		if o == nil {
			return snapshot.Answer{Err: err}
		}
		return snapshot.Answer{Objects: []*snapshot.Object{o}, Err: err}
	}
	answer := c.list(ctx, read, minVersion)
	if minVersion != "" && Classify(answer.Err) == Rejected {
		// An aggregated server may not know resourceVersionMatch.
		return c.list(ctx, read, "")
	}
	return answer
}

func refOf(read snapshot.Read) snapshot.Ref {
	return snapshot.Ref{Kind: read.Kind, Namespace: read.Namespace, Name: read.Name}
}

// Read is Get with a whole body, retried while it may yet succeed.
func (c *Client) Read(ctx context.Context, ref snapshot.Ref) (o *snapshot.Object, err error) {
	err = retry(ctx, readRetryTime, func() (err error) {
		o, err = c.Get(ctx, ref, true)
		return err
	})
	return o, err
}
