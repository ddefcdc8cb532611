package snapshot

import (
	"errors"
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
)

// Binding is a RoleBinding or ClusterRoleBinding.
type Binding struct {
	*Object
	Role     Ref
	Subjects []rbacv1.Subject
}

// AsBinding reads a binding whose body is known.
func AsBinding(o *Object) (Binding, bool) {
	var role rbacv1.RoleRef
	b := Binding{Object: o}
	switch body := o.Body.(type) {
	case *rbacv1.RoleBinding:
		role = body.RoleRef
		b.Subjects = body.Subjects
	case *rbacv1.ClusterRoleBinding:
		role = body.RoleRef
		b.Subjects = body.Subjects
	default:
		return b, false
	}
	b.Role = Ref{Kind: ClusterRole, Name: role.Name}
	if role.Kind == Role.Kind {
		b.Role = Ref{Role, o.Namespace, role.Name}
	}
	return b, true
}

// Accounts returns the ServiceAccounts that a binding names one by one.
func (b Binding) Accounts() []Ref {
	var accounts []Ref
	for _, subject := range b.Subjects {
		account, isAccount := UserAccount(subject.Name)
		switch {
		case subject.Kind == rbacv1.ServiceAccountKind && subject.Namespace == "":
			accounts = append(accounts, Ref{ServiceAccount, b.Namespace, subject.Name})
		case subject.Kind == rbacv1.ServiceAccountKind:
			accounts = append(accounts, Ref{ServiceAccount, subject.Namespace, subject.Name})
		case subject.Kind == rbacv1.UserKind && isAccount:
			accounts = append(accounts, account)
		}
	}
	return accounts
}

// Identity is a user as RBAC sees it.
type Identity struct {
	User   string
	Groups []string
}

// AccountIdentity returns the identity of a ServiceAccount's token.
func AccountIdentity(account Ref) Identity {
	groups := []string{"system:serviceaccounts", "system:serviceaccounts:" + account.Namespace, "system:authenticated"}
	return Identity{User: AccountUser(account), Groups: groups}
}

// Covers reports whether a binding applies to an identity.
func (b Binding) Covers(who Identity) bool {
	if account, ok := UserAccount(who.User); ok && slices.Contains(b.Accounts(), account) {
		return true
	}
	return slices.ContainsFunc(b.Subjects, func(s rbacv1.Subject) bool {
		isUser := s.Kind == rbacv1.UserKind && s.Name == who.User
		isGroup := s.Kind == rbacv1.GroupKind && slices.Contains(who.Groups, s.Name)
		return isUser || isGroup
	})
}

// Grant is a binding with its role's rules. A missing role has none.
type Grant struct {
	Binding
	Rules []rbacv1.PolicyRule
}

// Allows reports whether a grant permits any of the verbs on some objects of a type.
func (g Grant) Allows(t *Type, verbs ...string) bool {
	return slices.ContainsFunc(g.Rules, func(rule rbacv1.PolicyRule) bool { return permits(rule, t, verbs) })
}

// Names is Allows, but counts only rules that name the type's group: a
// controller's role does, and an administrator's does not.
func (g Grant) Names(t *Type, verbs ...string) bool {
	return slices.ContainsFunc(g.Rules, func(rule rbacv1.PolicyRule) bool {
		return slices.Contains(rule.APIGroups, t.Group) && permits(rule, t, verbs)
	})
}

func permits(rule rbacv1.PolicyRule, t *Type, verbs []string) bool {
	// Some controllers change finalizers through a subresource.
	resource := Matches(rule.Resources, t.Resource) ||
		slices.Contains(rule.Resources, t.Resource+"/status") || slices.Contains(rule.Resources, t.Resource+"/finalizers")
	return resource && Matches(rule.APIGroups, t.Group) &&
		slices.ContainsFunc(verbs, func(verb string) bool { return Matches(rule.Verbs, verb) })
}

// Matches reports whether a list from a rule holds a value or the wildcard.
func Matches[T ~string](list []T, value T) bool {
	return slices.Contains(list, value) || slices.Contains(list, "*")
}

// Bindings returns the RoleBindings in a namespace or, with "", the ClusterRoleBindings.
// With an error, they are only those that were read by name.
func (s *Snapshot) Bindings(namespace string) ([]Binding, error) {
	kind := RoleBinding
	if namespace == "" {
		kind = ClusterRoleBinding
	}
	objects, err := s.Visible(kind, namespace)
	bindings := make([]Binding, 0, len(objects))
	for _, o := range objects {
		if b, ok := AsBinding(o); ok {
			bindings = append(bindings, b)
		}
	}
	return bindings, err
}

// Grants returns the grants that apply in a namespace, the cluster's included.
// With an error, they are only those that could be read.
func (s *Snapshot) Grants(namespace string) ([]Grant, error) {
	grants, err := s.OwnGrants("")
	if namespace == "" {
		return grants, err
	}
	own, ownErr := s.OwnGrants(namespace)
	return append(grants, own...), errors.Join(err, ownErr)
}

// OwnGrants returns the grants of one namespace alone or, with "", of the cluster.
func (s *Snapshot) OwnGrants(namespace string) ([]Grant, error) {
	bindings, err := s.Bindings(namespace)
	_, clusterRolesErr := s.Visible(ClusterRole, "")
	var rolesErr error
	if namespace != "" {
		_, rolesErr = s.Visible(Role, namespace)
	}
	grants := make([]Grant, len(bindings))
	for i, b := range bindings {
		grants[i] = grant(b, s.Peek(b.Role))
	}
	return grants, errors.Join(err, clusterRolesErr, rolesErr)
}

// Grant reads one binding's role.
func (s *Snapshot) Grant(b Binding) Grant {
	role, _ := s.Body(b.Role)
	return grant(b, role)
}

func grant(b Binding, role *Object) Grant {
	if role != nil {
		switch body := role.Body.(type) {
		case *rbacv1.Role:
			return Grant{b, body.Rules}
		case *rbacv1.ClusterRole:
			return Grant{b, body.Rules}
		}
	}
	return Grant{Binding: b}
}
