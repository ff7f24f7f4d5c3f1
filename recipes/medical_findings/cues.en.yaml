# Regular expressions for status.py, as in cues.zh.yaml. They match whole words, in any letter case.

before:
  absent:
    - no|not|never|neither|nor|none|nobody|nothing|without|w/o(ut)?|sans|ø|∅|cannot|\w+n't|(do|does|did|has|have|is|was)nt|nil|zero|absent(?=:| (?!in|on|at|and|but)\w)|neg(atives?)?(?=:| include)|den(y|ies|ied|ying)|denial of
    - (absence|lack|free|clear|devoid|resolution|exclusion) of|free from|negative for|neg for|unremarkable for|-ve for
    - (rule[sd]|ruling) out( for)?|exclude[sd]|fail(s|ed)? to (show|reveal|demonstrate|detect|find|develop)
    - little (\w+ )?evidence|lack(s|ed|ing)|rather than|instead of
    - un(affected|involved) (by|with)|resolved(?= \w)|in(consistent|compatible) with|(argu\w+|evidence|speaks?) against
    - (?<=(^|[,;:.\n])\s*)\(-\)(?![^,;.\n]*:)
  suspected:
    - possibl[ey]|probabl[ey]|likely|unlikely|presum(ed|ptive|ably)|suspect(s|ed)?|questionable|query|(?<!(no|without) )doubt(ful)?|equivocal|whether|with or without|\?(?=[a-z])
    - (suspicio(n|us)|concern(s|ing)?|worrisome) (of|for|about)|suggest(s|ive of|ing)(?! that)|(question|possibility) of
    - (may|might|could) (be|have|represent|reflect|indicate)|differential|(evaluat|assess|work.?up)\w* for
    - (to |for )?rule( |-)out|r/o|to exclude|(cannot|can't|not|unable to)( \w+ly)? (rule out|exclude)
  hypothetical:
    - if|unless|in case of|in the event of|should (he|she|they|you|the patient|there)|(return|watch|monitor|call|look)\w* for
    - risks? (factors? )?(of|for)|prevent(s|ing|ion of)?|avoid|(prophylaxis|vaccin\w+|immuni[sz]\w+) (for|against)
    - (screen(ed|ing)?|test(ed|ing)?) for|(predispos\w+|susceptib\w+) to|(may|might|can|could) (cause|lead to|develop|result in)
  family:
    - family (history|hx|members?)|fam hx|fhx|fh(?=:| of)|relatives?(?! (to|risk))|runs in (the|his|her|my) family
    - (grand)?(mother|father|parent|son|daughter)s?|(brother|sister|sibling|aunt|uncle|cousin|niece|nephew)s?
    - mom|mum|dad|wife|husband|spouse

after:
  absent:
    - ((is|are|was|were|ha(s|ve|d) been) )?(\w+ly |now )?(ruled out(?! (for|a|an|the)\b)|r/o'?e?d|excluded|denied|absent|neg(ative)?(?! for)|-ve(?! for)|non-?reactive|undetect\w+|resolved)($|(?= (by|on|in|at|with|after|since|and|but)\b))
    - which \w+ (now )?den(y|ies|ied)|but (this|that|it) (was|has been) (\w+ )?(ruled out|excluded|not confirmed)
    - (is|are|was|were|been) (\w+ly )?(ruled out|excluded|denied|absent|negative|unremarkable|gone|cured|corrected)(?! for)
    - (cleared( up)?|subsided|disappeared|abated|ceased|(went|gone) away|stopped)($|(?= (by|on|with|after|since|and|\w+ly|yesterday|today)\b))
    - (?<=-)(free|negative)|free($|(?= (for|since)\b))|(?<=[:?=-]\s*)((no|n|nil|denies|never|false|0)$|none|neg(ative)?(?! for))
    - ((is|are|was|were|has|have|had|could|can) ?)?(not|n't|never|no longer) (be |been )?(seen|found|present|observed|detected|identified|noted|evident|apparent|demonstrated|confirmed|reported|visuali[sz]ed|appreciated|diagnosed)(?! (with|to|as)\b)
    - (did|does|do|has|have) ?(not|n't) (occur|recur|develop|appear)(red|ed)?($|(?= (in|after|during)\b))
  suspected:
    - (cannot|can't|not)( \w+){0,2} (be |been )?(ruled out|excluded)|(to|should|must) be (ruled out|excluded|considered)
    - (is|are|was|were|seems|remains) (\w+ )?(suspected|possible|probable|(un)?likely(?! to)|questionable|considered(?! to)|uncertain)
    - (suspected|possible|probable|(un)?likely)$|(may|might|could) be present
  hypothetical:
    - risk(?! (factors? )?(of|for))|prophylaxis(?! (for|against))|prevention(?! of)|screening(?! for)|vaccin\w+(?! (for|against))
  family:
    - (in|runs in) (the|his|her|my|a|both|two) (\w+ )?(family|(grand)?(mother|father|parent)s?|(brother|sister|sibling|aunt|uncle|cousin|relative|son|daughter)s?)
    - (?<=\()(mother|father|brother|sister|aunt|uncle)(?=\))

prefix:
  absent:
    - non-?|(?<![\w.])0\s|\[\s?\]\s?
    # A minus sign, as in "-fever, +cough", and not a bullet.
    - (?<=[,;:][^\S\n]*)-(?=[a-z])|(?<!\S)-(?=[a-z][^\n,;]{0,40}[,;]\s?[-+][a-z])

false_cues:
  - not (only|just|all|necessarily)|no (doubt|matter)|without (doubt|difficulty|aura|complications?)|whether or not|gram( |-)negative|(triple|dominant|sero|receptor|er|her2)( |-)negative
  - (no|without|not) (\w+ )?(change|increase|decrease|improvement|relief|worsening|progression) (in|of|from)
  - not (yet |well |\w+ly )?(resolved|improv\w+|controlled|relieved|treated|respond\w*|otherwise specified)|no\.(?= ?\d)
  - non-?(hodgkin\w*|small|insulin|alcoholic|polyposis|st|melanoma|syndromic|ketotic|ischa?emic|obstructive|specific|invasive|productive|healing|spherocytic|familial|inherited|hereditary|classic\w*|papillary|neuronopathic)
  - (mother|father|parents?|wife|husband|daughter|son) (reports?|states?|says|notes?|noticed|brought)|sister chromatid
  - (with|by) (his|her|the|my) (wife|husband|spouse|mother|father|parents|son|daughter|sister|brother)

negations:
  - no|not(?! (associated|related|linked|caused|due))|\w+n't|cannot|never|none|nil|neg|negative|absent|den(y|ies|ied)|excluded|ruled out|resolved|doubtful
stops:
  - but|however|although|though|whereas|while|except|(?<=and )that|apart from|aside from|other than|despite|nevertheless|because|therefore
  - (in|among|from|of) (\w+ ){0,3}(patients?|famil(y|ies)|individuals|subjects|cases|children) (with|affected)
  - (?<=, )(consistent|compatible) with|(secondary|due) to|(cause|source|reason|etiology|treatment|cure) (of|for)
affirmations:
  - (?<!(to|or|or (that )?(s?he|they|the patient)( has)?( ever)?) )(ha[sd]|have)|\(\+\)|\[x\]|(?<!\S)\+|(?<=(,|and) )(he|she|they|we|the patient|is|was|there)
  - positive for|reports?|reported|complain\w+|admits|endorses|presents?|presented|show(s|ed)|reveal(s|ed)|developed
qualifiers:
  - (?<!(consistent|compatible|associated|diagnosed) )with|who|which|(?<=, )(history|hx|h/o|mild|moderate|severe|trace|small|stable|known)
patient:
  - (the )?patient(?!'s)|pt|(him|her|my)self|(?<=(,|and|but) )i|(past|personal) (medical )?history|pmh
conjunctions:
  - and|or|nor
closings:
  - all|both
fillers:
  - any|an?|the|which|however|but|now|since|later|then|also|is|was|were|ha[sd]|have|been
