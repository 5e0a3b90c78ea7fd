//! Reading `#[original]`, `#[since]` and `#[until]`.

use syn::parse::ParseStream;
use syn::{Attribute, DeriveInput, Error, Expr, Field, Ident, LitInt, Result, Token, Variant};

mod keyword {
    syn::custom_keyword!(instead);
    syn::custom_keyword!(optional);
}

/// The versions that have a field.
pub(crate) enum FieldMark {
    /// `#[since(N)]`: an older version can hold only the default.
    Since(u32),
    /// `#[since(N, optional)]`: an older version leaves the value out.
    OptionalSince(u32),
    /// `#[until(N)]`: a later version leaves the value out.
    Until(u32),
}

/// The version in which a variant arrived.
pub(crate) struct VariantMark {
    pub(crate) since: u32,
    /// The value that an older reader gets in the variant's place.
    pub(crate) instead: Option<Expr>,
}

/// The variant that `#[original(..=Variant)]` names.
pub(crate) fn last_original(input: &DeriveInput) -> Result<Ident> {
    let Some(attribute) = find(&input.attrs, "original") else {
        return Err(Error::new_spanned(&input.ident, "name its last variant in `#[original(..=Variant)]`"));
    };
    attribute.parse_args_with(|input: ParseStream<'_>| {
        input.parse::<Token![..=]>()?;
        input.parse()
    })
}

impl FieldMark {
    pub(crate) fn of(field: &Field) -> Result<Option<Self>> {
        let since = |input: ParseStream<'_>| {
            let version = version(input)?;
            if input.parse::<Option<Token![,]>>()?.is_none() {
                return Ok(FieldMark::Since(version));
            }
            input.parse::<keyword::optional>()?;
            Ok(FieldMark::OptionalSince(version))
        };
        match (find(&field.attrs, "since"), find(&field.attrs, "until")) {
            (None, None) => Ok(None),
            (Some(attribute), None) => attribute.parse_args_with(since).map(Some),
            (None, Some(attribute)) => attribute.parse_args_with(version).map(FieldMark::Until).map(Some),
            (Some(_), Some(attribute)) => {
                Err(Error::new_spanned(attribute, "a field can have only one mark"))
            }
        }
    }
}

impl VariantMark {
    pub(crate) fn of(variant: &Variant) -> Result<Option<Self>> {
        let since = |input: ParseStream<'_>| {
            let since = version(input)?;
            if input.parse::<Option<Token![,]>>()?.is_none() {
                return Ok(VariantMark { since, instead: None });
            }
            input.parse::<keyword::instead>()?;
            input.parse::<Token![=]>()?;
            Ok(VariantMark { since, instead: Some(input.parse()?) })
        };
        find(&variant.attrs, "since").map(|attribute| attribute.parse_args_with(since)).transpose()
    }
}

fn find<'a>(attributes: &'a [Attribute], name: &str) -> Option<&'a Attribute> {
    attributes.iter().find(|attribute| attribute.path().is_ident(name))
}

fn version(input: ParseStream<'_>) -> Result<u32> {
    input.parse::<LitInt>()?.base10_parse()
}
