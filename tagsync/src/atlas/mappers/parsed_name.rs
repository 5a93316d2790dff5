//! The result of parsing an entity's `qualifiedName`.

/// The cluster and the resource elements in a `qualifiedName`.
pub struct ParsedName<'a> {
    /// The cluster, if the name has one.
    pub cluster: Option<&'a str>,
    /// The elements of the resource.
    pub elements: Vec<ParsedElement<'a>>,
}

/// One element of a resource, such as `database=hr`.
pub struct ParsedElement<'a> {
    /// The element's name in the service definition.
    pub name: &'a str,
    /// The element's value. An empty value makes the entity invalid.
    pub value: String,
    /// Whether the element also matches the descendants of `value`.
    pub is_recursive: bool,
}
