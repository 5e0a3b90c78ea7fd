//! `#[derive(Versioned)]`, which `tender_protocol::codec` exports and documents.
//!
//! serde still does the encoding. The macro hands it a private copy of the type, in which each mark on a field has
//! become a pair of functions that write and read it, and puts a check of the variant's version in front of that.

mod marks;

use proc_macro2::TokenStream;
use quote::quote;
use syn::{Data, DataEnum, DeriveInput, Error, Fields, Ident, Result, parse_macro_input, parse_quote};

use marks::{FieldMark, VariantMark};

#[proc_macro_derive(Versioned, attributes(original, since, until, serde))]
pub fn derive_versioned(input: proc_macro::TokenStream) -> proc_macro::TokenStream {
    expand(parse_macro_input!(input)).unwrap_or_else(Error::into_compile_error).into()
}

/// Writes both `impl`s for one type.
fn expand(input: DeriveInput) -> Result<TokenStream> {
    let name = &input.ident;
    let later_variants = match &input.data {
        Data::Enum(data) => later_variants(&input, data)?,
        Data::Struct(_) | Data::Union(_) => Vec::new(),
    };
    let before_writing = later_variants.iter().map(|(variant, mark)| before_writing(variant, mark));
    let after_reading = later_variants.iter().map(|(variant, VariantMark { since, .. })| {
        quote! {
            if let Self::#variant { .. } = value {
                support::check_variant::<#since, D::Error>()?;
            }
        }
    });
    let layout = layout_of(&input)?;
    Ok(quote! {
        const _: () = {
            use ::tender_protocol::codec::support;

            #layout

            impl ::serde::Serialize for #name {
                fn serialize<S: ::serde::Serializer>(&self, serializer: S) -> ::core::result::Result<S::Ok, S::Error> {
                    #(#before_writing)*
                    Layout::serialize(self, serializer)
                }
            }

            impl<'de> ::serde::Deserialize<'de> for #name {
                fn deserialize<D: ::serde::Deserializer<'de>>(deserializer: D) -> ::core::result::Result<Self, D::Error> {
                    let value = Layout::deserialize(deserializer)?;
                    #(#after_reading)*
                    Ok(value)
                }
            }
        };
    })
}

/// The variants after the original ones, each of which must say when it arrived.
fn later_variants<'a>(input: &DeriveInput, data: &'a DataEnum) -> Result<Vec<(&'a Ident, VariantMark)>> {
    let last = marks::last_original(input)?;
    let Some(position) = data.variants.iter().position(|variant| variant.ident == last) else {
        return Err(Error::new_spanned(last, "there is no such variant"));
    };
    let mut later = Vec::new();
    for (index, variant) in data.variants.iter().enumerate() {
        match (VariantMark::of(variant)?, index > position) {
            (Some(mark), true) => later.push((&variant.ident, mark)),
            (None, false) => {}
            (Some(_), false) => {
                return Err(Error::new_spanned(&variant.ident, "a new variant goes at the end of its enum"));
            }
            (None, true) => {
                return Err(Error::new_spanned(
                    &variant.ident,
                    "say what becomes of this variant for an older peer: with `#[since(N, instead = VALUE)]` it gets \
                     that value, and with `#[since(N)]` the sender must check first, or else the connection ends",
                ));
            }
        }
    }
    Ok(later)
}

/// The code that writes a later variant's stand-in for an older reader, or else notes the version that it needs.
fn before_writing(variant: &Ident, VariantMark { since, instead }: &VariantMark) -> TokenStream {
    match instead {
        Some(stand_in) => quote! {
            if matches!(self, Self::#variant { .. }) && !support::has::<#since>() {
                let stand_in: Self = #stand_in;
                return ::serde::Serialize::serialize(&stand_in, serializer);
            }
        },
        None => quote! {
            if let Self::#variant { .. } = self {
                support::need::<#since>();
            }
        },
    }
}

/// The copy of the type from which serde derives the encoding.
fn layout_of(input: &DeriveInput) -> Result<DeriveInput> {
    let (mut layout, name) = (input.clone(), input.ident.to_string());
    layout.ident = parse_quote!(Layout);
    layout.vis = syn::Visibility::Inherited;
    layout.attrs = vec![
        parse_quote!(#[derive(::serde::Serialize, ::serde::Deserialize)]),
        parse_quote!(#[serde(remote = #name, rename = #name)]),
    ];
    layout.attrs.extend(input.attrs.iter().filter(|attribute| attribute.path().is_ident("serde")).cloned());
    match &mut layout.data {
        Data::Struct(data) => translate_marks(&mut data.fields)?,
        Data::Enum(data) => {
            for variant in &mut data.variants {
                variant.attrs.retain(|attribute| attribute.path().is_ident("serde"));
                translate_marks(&mut variant.fields)?;
            }
        }
        Data::Union(_) => return Err(Error::new_spanned(input, "a union has no encoding")),
    }
    Ok(layout)
}

/// Replaces each field's mark with the serde attribute that carries it out.
fn translate_marks(fields: &mut Fields) -> Result<()> {
    for field in fields {
        let adapters = FieldMark::of(field)?.map(|mark| match mark {
            FieldMark::Since(version) => (version, ["write_since", "read_since"]),
            FieldMark::OptionalSince(version) => (version, ["write_optional_since", "read_since"]),
            FieldMark::Until(version) => (version, ["write_until", "read_until"]),
        });
        field.vis = syn::Visibility::Inherited;
        field.attrs.retain(|attribute| attribute.path().is_ident("serde"));
        if let Some((version, names)) = adapters {
            let [write, read] = names.map(|name| format!("support::{name}::<{version}, _, _>"));
            // The default is for formats with names, such as JSON that an older release has written.
            field
                .attrs
                .push(parse_quote!(#[serde(default, serialize_with = #write, deserialize_with = #read)]));
        }
    }
    Ok(())
}
