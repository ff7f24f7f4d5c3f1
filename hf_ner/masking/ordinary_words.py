"""Words that a name can hold and that mostly mean something else, so that masking them all would shred a text.

A word that is missing here is masked more often than it need be, never less.
"""
# ruff: noqa: SIM905

# With the greetings, which a model often takes for the start of a name.
TITLES = frozenset("dame dear doctor dr frau hello herr hi madam miss mme mr mrs ms mx prof professor rev sir".split())
CHINESE_TITLES = ("先生", "女士", "小姐", "老师", "医生", "教授", "经理", "同学", "同志", "主任", "律师", "博士")

# Grammar, titles and the particles of names. Only as a surname does one stand for a longer name.
FUNCTION_WORDS = TITLES.union(
    CHINESE_TITLES,
    """
    a about after all also am an and any are as at be been before but by can could did do does for from had has have he
    her here him his how i if in into is it its just me more most my no nor not now of off on once one only or other our
    out over per said says she should so some such than that the their them then there these they this those to too
    under up us very was we were what when where which while who why with would yes you your
    esq ii iii jr sr
    al bin da das de del della den der des di die dos du el en et ibn la le les los st ten ter und van von y zu
    """.split(),
)

# Names that are also words; the words that the names of firms and places share; and the usual names of columns.
COMMON_WORDS = frozenset(
    """
    amber angel apple april archer art ash august autumn baker ball banks barber bath beach bell berry best bill bird
    bishop black blue bob bond book brand bridge bright brook brooks brown buck bush butler call carol carpenter carter
    case cash castle chance chase chile china chip christian church clay cliff close cook cross crystal daisy dawn day
    dean drew duke early earl faith fall farmer field fields fish fisher flowers ford forest foster fox frank free
    french frost gates gene glass gold golden good grace grant gray green grey guy hall hand hardy harmony head heath
    hill holder holly hood hope house hunt hunter ivy jack job jobs joy judge july june key king knight lake lamb lane
    large law light lily little long love low major man march mark marsh mason max may miles miller mills mobile money
    moon morning nice night noble north page park parks pat pearl penny pierce polish pool pope porter post potter power
    powers price prince queen rain ray read reading real red reed rice rich river rivers rob robin rock rose ruby sage
    sandy sharp shell shepherd short silver sky small smart snow spring star steel stone storm strong sue summer summers
    sun sweet swift target temple turkey turner violet walker wall ward warren waters weeks wells west white wild will
    winter winters wise wolf wood woods young
    academy agency air airlines airport american apartment apt army association avenue bank bay board box building
    business capital center central centre city club college commission committee company corp corporation council
    county court cup data department district drive east eastern energy exchange federal federation financial first
    floor force foundation fund general global government grand great group health high holdings home hospital hotel
    industries institute insurance international island islands league life limited line ltd market media medical
    ministry mount national network new news northern office old open party people place police press public republic
    research road royal saint san santa school sea second security service services society solutions south southern
    square state states station stock street suite system systems team technologies technology time times town trade
    trust union unit united university valley way western world
    address age code date email file id label name number phone source text title type url user year
    """.split()
)
