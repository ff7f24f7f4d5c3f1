"""The templates for a run that names none. They read only columns that raw text gives."""

from hf_ner.classic.templates import Templates

_CHARACTERS = """
%x[-2,0] %x[-1,0] %x[0,0] %x[1,0] %x[2,0]
%x[-2,0]/%x[-1,0] %x[-1,0]/%x[0,0] %x[0,0]/%x[1,0] %x[1,0]/%x[2,0] %x[-1,0]/%x[1,0]
%x[-1,0]/%x[0,0]/%x[1,0] %x[-1,shape]/%x[0,shape]/%x[1,shape]
"""
_WORDS = """
%x[0,0] %x[-2,lower] %x[-1,lower] %x[0,lower] %x[1,lower] %x[2,lower]
%x[-1,lower]/%x[0,lower] %x[0,lower]/%x[1,lower]
%x[-1,shape] %x[0,shape] %x[1,shape] %x[-1,shape]/%x[0,shape] %x[0,shape]/%x[1,shape]
%x[-1,shape]/%x[0,shape]/%x[1,shape] %x[-1,lower]/%x[0,shape] %x[0,shape]/%x[1,lower]
%x[0,prefix2] %x[0,prefix3] %x[0,prefix4] %x[0,suffix1] %x[0,suffix2] %x[0,suffix3] %x[0,suffix4]
"""
_DICTIONARY = "%x[-1,dictionary] %x[0,dictionary] %x[1,dictionary]"
_JIEBA = """
%x[0,jieba_word]/%x[0,jieba_place] %x[0,jieba_pos]/%x[0,jieba_place] %x[-1,jieba_pos]/%x[0,jieba_pos]
%x[0,jieba_pos]/%x[1,jieba_pos] %x[0,0]/%x[0,jieba_place]
"""


def default_templates(by_character: bool, dictionary: bool, jieba: bool) -> Templates:
    bodies = " ".join([_CHARACTERS if by_character else _WORDS, _DICTIONARY * dictionary, _JIEBA * jieba]).split()
    lines = [f"U{number:02}:{body}" for number, body in enumerate(bodies)]
    return Templates(enumerate([*lines, "B"], 1), "the default template")
