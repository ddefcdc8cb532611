package kube

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"teardown.dev/teardown/internal/snapshot"
)

const fieldManager = "teardown"

// ErrGone says that the object to be changed no longer exists.
var ErrGone = errors.New("it no longer exists")

// Deletion is one DELETE.
type Deletion struct {
	snapshot.Ref
	// UID and Version are preconditions, if they are set.
	UID, Version string
	Orphan       bool
	Grace        *int64
	dryRun       bool
	// Timeout shortens the wait for an answer.
	Timeout time.Duration
}

// Outcome is what the answer to a DELETE proves.
type Outcome struct {
	// Sent is when the request left the queue.
	Sent time.Time
	// Removed says that this request removed the object, and Missing that it was not there.
	Removed, Missing bool
}

// Delete makes one attempt. It always names a policy, since some kinds orphan by default.
func (c *Client) Delete(ctx context.Context, d Deletion) (Outcome, error) {
	policy := metav1.DeletePropagationBackground
	if d.Orphan {
		policy = metav1.DeletePropagationOrphan
	}
	options := metav1.DeleteOptions{
		APIVersion:         "v1",
		Kind:               "DeleteOptions",
		PropagationPolicy:  &policy,
		GracePeriodSeconds: d.Grace,
		Preconditions:      &metav1.Preconditions{},
	}
	if d.UID != "" && !strings.HasPrefix(d.UID, noUID) {
		options.Preconditions.UID = (*types.UID)(&d.UID)
	}
	if d.Version != "" {
		options.Preconditions.ResourceVersion = &d.Version
	}
	if d.dryRun {
		options.DryRun = []string{metav1.DryRunAll}
	}
	body, err := json.Marshal(options)
	if err != nil {
		return Outcome{}, err
	}

	// If the whole kind is gone, no request is sent, and the object is missing.
	outcome := Outcome{Missing: true}
	err = c.withType(ctx, d.Kind, func(t *snapshot.Type) error {
		r := c.request(http.MethodDelete, t, d.Namespace, d.Name).
			SetHeader("Accept", acceptMetadata).SetHeader("Content-Type", runtime.ContentTypeJSON).Body(body)
		if d.dryRun {
			// Some servers read the options from the query alone.
			r = r.Param("dryRun", metav1.DryRunAll)
		}
		answer, err := c.send(ctx, t.Plural(), min(cmp.Or(d.Timeout, writeTimeout), writeTimeout), r)
		outcome.Sent = answer.sent
		if isNotFound(err, d.Name) {
			return nil
		} else if err != nil {
			return err
		}
		outcome.Missing = false
		// Only a Status can prove removal, so a decoding error is ignored.
		_, status, _ := decodeMetadata(answer.body)
		if status != nil {
			// An aggregated server may say Success of an object that is still there.
			namesTheObject := status.Details != nil && string(status.Details.UID) == d.UID
			outcome.Removed = status.Status == metav1.StatusSuccess && namesTheObject && !d.dryRun
		}
		return nil
	})
	if err != nil {
		return Outcome{Sent: outcome.Sent}, err
	}
	return outcome, nil
}

// Edit changes an object, whatever else changes it meanwhile. change is given
// the live object, and returns its patch, or nil if there is nothing to do.
// Edit returns the object as it then is, or ErrGone.
func (c *Client) Edit(
	ctx context.Context, ref snapshot.Ref, uid string, change func(*snapshot.Object) (snapshot.Patch, error),
) (*snapshot.Object, error) {
	var result *snapshot.Object
	var final error
	err := retry(ctx, readRetryTime, func() error {
		live, err := c.Get(ctx, ref, true)
		if err != nil {
			return err
		}
		if live == nil || live.UID != uid {
			final = ErrGone
			return nil
		}
		var patch snapshot.Patch
		patch, final = change(live)
		if patch == nil || final != nil {
			result = live
			return nil
		}
		result, err = c.Patch(ctx, live, patch)
		if err != nil && Classify(err) == Conflict {
			return fmt.Errorf("it keeps changing: %s", err.Error())
		}
		return err
	})
	return result, cmp.Or(err, final)
}

// Patch makes one attempt to change an object. It fails with a conflict unless the object is still as given.
func (c *Client) Patch(ctx context.Context, live *snapshot.Object, patch snapshot.Patch) (*snapshot.Object, error) {
	metadata, given := patch["metadata"].(snapshot.Patch)
	if !given {
		metadata = snapshot.Patch{}
		patch["metadata"] = metadata
	}
	// These make the patch fail if the object has changed.
	metadata["uid"] = live.UID
	metadata["resourceVersion"] = live.Version
	body, err := json.Marshal(patch)
	if err != nil {
		return nil, err
	}
	return c.merge(ctx, live.Type, live.Ref(), body, false)
}

// merge applies a merge patch. Helm and kapp need only the verb update, so a caller who
// may not patch gets the same change made that way.
func (c *Client) merge(
	ctx context.Context, t *snapshot.Type, ref snapshot.Ref, patch []byte, dryRun bool,
) (*snapshot.Object, error) {
	request := func(verb string) *rest.Request {
		r := c.request(verb, t, ref.Namespace, ref.Name)
		if dryRun && verb != http.MethodGet {
			r = r.Param("dryRun", metav1.DryRunAll)
		}
		return r
	}
	changed, patchErr := c.write(ctx, t, request(http.MethodPatch), string(types.MergePatchType), patch)
	if Classify(patchErr) != Forbidden {
		return changed, patchErr
	}
	live, err := c.send(ctx, readLane, getTimeout, request(http.MethodGet).SetHeader("Accept", runtime.ContentTypeJSON))
	if err == nil {
		live.body, err = jsonpatch.MergePatch(live.body, patch)
	}
	if err == nil {
		changed, err = c.write(ctx, t, request(http.MethodPut), runtime.ContentTypeJSON, live.body)
	}
	if Classify(err) == Forbidden {
		return nil, patchErr
	}
	return changed, err
}

func (c *Client) write(
	ctx context.Context, t *snapshot.Type, r *rest.Request, contentType string, body []byte,
) (*snapshot.Object, error) {
	r = r.Param("fieldManager", fieldManager).
		SetHeader("Accept", acceptMetadata).
		SetHeader("Content-Type", contentType).
		Body(body)
	answer, err := c.send(ctx, t.Plural(), writeTimeout, r)
	if err != nil {
		return nil, redact(err, body)
	}
	return decodeObject(t, answer.body, false)
}

// Detach removes an object's references to some owners.
func (c *Client) Detach(ctx context.Context, ref snapshot.Ref, uid string, remove func(owner string) bool) error {
	return retry(ctx, readRetryTime, func() error {
		live, err := c.Get(ctx, ref, false)
		if live == nil || live.UID != uid {
			return err
		}
		// A JSON patch leaves the other references exactly as they are, and
		// cannot conflict with the status updates of a running workload.
		type operation struct {
			Op    string `json:"op"`
			Path  string `json:"path"`
			Value string `json:"value,omitempty"`
		}
		operations := []operation{{"test", "/metadata/uid", uid}}
		for i, owner := range slices.Backward(live.Owners) {
			if path := fmt.Sprint("/metadata/ownerReferences/", i); remove(owner.UID) {
				operations = append(operations, operation{"test", path + "/uid", owner.UID}, operation{Op: "remove", Path: path})
			}
		}
		if len(operations) == 1 {
			return nil
		}
		body, err := json.Marshal(operations)
		if err != nil {
			return err
		}
		request := c.request(http.MethodPatch, live.Type, ref.Namespace, ref.Name)
		_, err = c.write(ctx, live.Type, request, string(types.JSONPatchType), body)
		if class := Classify(err); err != nil && (class == Rejected || class == Conflict) {
			// A failed test is a 422. It is only an error if the object has not changed.
			if again, _ := c.Get(ctx, ref, false); again == nil || again.Version != live.Version {
				return errors.New(err.Error())
			}
		}
		return err
	})
}

// RemoveFinalizers removes some of an object's finalizers.
func (c *Client) RemoveFinalizers(ctx context.Context, ref snapshot.Ref, uid string, names []string) error {
	_, err := c.Edit(ctx, ref, uid, func(live *snapshot.Object) (snapshot.Patch, error) {
		return live.WithoutFinalizers(names), nil
	})
	if errors.Is(err, ErrGone) {
		return nil
	}
	return err
}

// Create creates an object. An attempt whose answer is lost makes the next one fail with a conflict.
func (c *Client) Create(ctx context.Context, ref snapshot.Ref, fields snapshot.Patch) (o *snapshot.Object, err error) {
	body, err := json.Marshal(fields)
	if err != nil {
		return nil, err
	}
	err = retry(ctx, readRetryTime, func() error {
		return c.withType(ctx, ref.Kind, func(t *snapshot.Type) (err error) {
			o, err = c.write(ctx, t, c.request(http.MethodPost, t, ref.Namespace, ""), runtime.ContentTypeJSON, body)
			return err
		})
	})
	if o == nil && err == nil {
		err = fmt.Errorf("the cluster does not serve %s", ref.Kind)
	}
	return o, err
}

// DeleteIf reads an object, and deletes that very version if it is wanted. It returns the
// object as it was last read, or nil if it is gone. A terminating object needs no DELETE.
func (c *Client) DeleteIf(
	ctx context.Context, ref snapshot.Ref, uid string, wanted func(*snapshot.Object) bool,
) (*snapshot.Object, error) {
	var live *snapshot.Object
	err := retry(ctx, readRetryTime, func() (err error) {
		live, err = c.Get(ctx, ref, false)
		if live != nil && live.UID != uid {
			live = nil
		}
		if live == nil || live.Terminating() || !wanted(live) {
			return err
		}
		_, err = c.Delete(ctx, Deletion{Ref: ref, UID: uid, Version: live.Version})
		if err != nil && Classify(err) == Conflict {
			return fmt.Errorf("it keeps changing: %s", err.Error())
		}
		return err
	})
	return live, err
}
