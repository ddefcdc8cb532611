package kube

import (
	"context"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"teardown.dev/teardown/internal/snapshot"
)

// Expect tells the client that a job has objects of a kind, and the name of that kind's CRD,
// or "" if it has none. If the kind drops out of discovery, its objects are then unknown and
// not absent, unless that CRD is seen to be gone.
func (c *Client) Expect(kind schema.GroupKind, crd string) { c.expected.LoadOrStore(kind, crd) }

// CheckExpected applies Expect to the catalog that the client already has.
func (c *Client) CheckExpected(ctx context.Context) {
	c.catalog.Store(c.withUnserved(ctx, c.Catalog()))
}

func (c *Client) withUnserved(ctx context.Context, catalog *snapshot.Catalog) *snapshot.Catalog {
	unserved := map[schema.GroupKind]error{}
	for key, value := range c.expected.Range {
		kind, crd := key.(schema.GroupKind), value.(string)
		t, err := catalog.Type(kind)
		if t != nil || err != nil {
			continue
		}
		err = c.checkCRDIsGone(ctx, catalog, kind, crd)
		if err != nil {
			unserved[kind] = err
		}
	}
	return catalog.WithUnserved(unserved)
}

func (c *Client) checkCRDIsGone(
	ctx context.Context, catalog *snapshot.Catalog, kind schema.GroupKind, name string,
) error {
	_, gone := c.goneCRDs.Load(name)
	if gone {
		return nil
	}
	crds, err := catalog.Type(snapshot.CRD)
	if name == "" || crds == nil || err != nil {
		return snapshot.UnservedError{Kind: kind}
	}
	crd, err := c.getAs(ctx, crds, snapshot.Ref{Name: name}, false)
	switch {
	case err != nil:
		return snapshot.UnservedError{Kind: kind}
	case crd != nil:
		return snapshot.UnservedError{Kind: kind, CRD: name}
	}
	c.goneCRDs.Store(name, true)
	return nil
}
