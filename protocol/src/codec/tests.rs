use super::*;

const OLD: Version = Version(1);
const NEW: Version = Version(2);

#[derive(Clone, Debug, Default, PartialEq, Versioned)]
struct Parcel {
    weight: u8,
    #[since(2)]
    is_fragile: bool,
    #[until(1)]
    stamps: u8,
    #[since(2, optional)]
    greeting: String,
    route: Vec<Leg>,
}

#[derive(Clone, Debug, PartialEq, Versioned)]
#[original(..=Road)]
enum Leg {
    Rail,
    Road(u8),
    #[since(2, instead = Leg::Road(self.length()))]
    Motorway {
        length: u8,
    },
    #[since(2)]
    Air,
}

impl Leg {
    fn length(&self) -> u8 {
        if let Leg::Motorway { length } = self { *length } else { 0 }
    }
}

#[test]
fn each_version_has_only_its_own_fields() {
    let parcel =
        Parcel { weight: 7, stamps: 8, greeting: "hi".into(), route: vec![Leg::Rail], ..Parcel::default() };
    let (old, new) = (encode(OLD, &parcel).unwrap(), encode(NEW, &parcel).unwrap());
    assert_eq!((old.as_slice(), new.as_slice()), (&[7, 8, 1, 0][..], &[7, 0, 2, b'h', b'i', 1, 0][..]));
    assert_eq!(decode::<Parcel>(OLD, &old).unwrap(), Parcel { greeting: String::new(), ..parcel.clone() });
    assert_eq!(decode::<Parcel>(NEW, &new).unwrap(), Parcel { stamps: 0, ..parcel.clone() });
    assert_eq!((encoded_len_in(OLD, &parcel), encoded_len(&parcel)), (old.len(), new.len()));
    assert_eq!(version_needed(&parcel), OLD);
}

#[test]
fn what_matters_is_not_written_in_a_version_that_lacks_it() {
    let fragile = Parcel { is_fragile: true, ..Parcel::default() };
    let by_air = Parcel { route: vec![Leg::Rail, Leg::Air], ..Parcel::default() };
    for parcel in [fragile, by_air] {
        let mut buffer = vec![1];
        assert_eq!((append_frame(OLD, &parcel, &mut buffer), buffer), (Err(TooNew(NEW)), vec![1]));
        assert_eq!((check(OLD, &parcel), version_needed(&parcel)), (Err(TooNew(NEW)), NEW));
        assert_eq!(decode::<Parcel>(NEW, &encode(NEW, &parcel).unwrap()).unwrap(), parcel);
    }
    assert!(encode(OLD, &Parcel::default()).is_ok(), "a failure leaves nothing behind");
    assert_eq!(TooNew(NEW).to_string(), "this needs release 0.2.0 or later");
}

#[test]
fn an_older_reader_gets_a_variants_stand_in_however_deep_it_lies() {
    let route = |leg| Some(Parcel { route: vec![leg], ..Parcel::default() });
    assert_eq!(reduce(OLD, route(Leg::Motorway { length: 9 })), Ok(route(Leg::Road(9))));
    assert_eq!(reduce(NEW, route(Leg::Motorway { length: 9 })), Ok(route(Leg::Motorway { length: 9 })));
}

#[test]
fn a_variant_is_malformed_in_a_version_that_lacks_it() {
    assert!(decode::<Leg>(OLD, &encode(NEW, &Leg::Air).unwrap()).is_err());
}

#[test]
fn a_claimed_length_is_not_allocated() {
    let huge = fixed::encode(&(u64::MAX / 2));
    assert!(decode::<String>(NEW, &huge).is_err());
    assert!(decode::<Vec<u64>>(NEW, &huge).is_err());
    assert!(decode::<bytes::Bytes>(NEW, &huge).is_err());
}

#[test]
fn trailing_bytes_are_an_error() {
    assert_eq!(decode::<u8>(NEW, &[1]).unwrap(), 1);
    assert!(decode::<u8>(NEW, &[1, 2]).is_err());
    assert_eq!(fixed::decode_start::<u8>(&[1, 2]).unwrap(), 1);
}

#[test]
fn a_full_frame_of_small_numbers_decodes() {
    let numbers = vec![1u64; limits::FRAME_BYTES - 5];
    let bytes = encode(NEW, &numbers).unwrap();
    assert_eq!(bytes.len(), limits::FRAME_BYTES);
    assert!(decode::<Vec<u64>>(NEW, &bytes).unwrap() == numbers);
}
